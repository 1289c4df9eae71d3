study:
  question: At the same number of parameters, does a deeper model reach a lower loss under recipe=modern?
  design: >
    Three Pre-LN models of about 410,000 parameters train for the same 300 steps: 2 layers of width 104, 6 of width 64
    and 24 of width 32. Their sizes are within 4% of the deepest one's. Each picks its rate on seed 0, and is judged on
    three other seeds. The rest is as in [modern](../modern/README.md), where the width is fixed and a deeper model is
    therefore larger.

    These models see less than half a token for each parameter, so the study says which shape learns faster at first,
    and not which is better once it has converged.
  hindsight: >
    The study was designed after 2 layers of width 96 had been seen to end under modern's 96 layers.
  tune: {rates: [1e-2, 2e-2, 4e-2]}
  claims:
    - claim: At equal parameters, Pre-LN improves from 2 to 6 to 24 layers under recipe=modern
      refuted_if: a deeper model ends no lower than a shallower one.
      comment: >
        Six layers end lowest, and 24 highest. Past 6 layers, the same parameters gain more as width than as depth.
      checks:
        - {label: "Loss, 6 layers minus 2", of: {depth: 6}, minus: {depth: 2}, below: 0}
        - {label: "Loss, 24 layers minus 6", of: {depth: 24}, minus: {depth: 6}, below: 0}

recipe: modern
heads: 2
eval.every: 1000
checkpoint.every: 0
probe: {every: 10, detail_every: 1000, drop_layers: 0}
logger: none
grid:
  seed: 1,2,3
parts:
  depth_2: {depth: 2, width: 104}
  depth_6: {depth: 6, width: 64}
  depth_24: {depth: 24, width: 32}
