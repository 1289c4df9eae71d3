study:
  question: >
    Which placement learns best, which tolerates the highest rate, and does nGPT need fewer steps?
  design: >
    Every placement, and RealFormer on Post-LN, at 6 layers with Xavier init unless its paper prescribes
    another. Each picks its rate on seed 0 and is ranked on three fresh seeds. A method keeps all that its
    paper prescribes, so nGPT's SwiGLU gives it more parameters than the others. The best cell is picked on the
    seeds that rank it, so it is somewhat flattered.
  tune: {rates: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]}
  ranking: true
  claims:
    - claim: nGPT needs fewer steps than Pre-LN
      refuted_if: it gets 0.25 nats under the floor no sooner, or ends no lower after the same steps.
      checks:
        - label: Steps to learn, nGPT minus Pre-LN
          measure: steps_to_learn
          of: {placement: ngpt}
          minus: {placement: pre}
          below: 0
        - label: Loss, nGPT minus Pre-LN
          of: {placement: ngpt}
          minus: {placement: pre}
          below: 0
    - claim: RealFormer improves on Post-LN
      refuted_if: it ends no lower.
      checks:
        - label: Loss, RealFormer minus Post-LN
          of: {placement: post, attention: realformer}
          minus: {attention: standard}
          below: 0
  figures:
    frontier:
      kind: frontier
      tuning: true
      caption: The highest rate that learned and the lowest above it that collapsed, on seed 0.
    rates:
      kind: loss_against
      tuning: true
      caption: Final loss against the rate, on seed 0.

size: tiny
eval.every: 1000
depth: 6
grid:
  seed: 1,2,3
parts:
  placements:
    grid:
      placement: pre,post,deep,ngpt,sandwich,olmo2,subln,rezero,layerscale,admin,resi_dual,mixln,lnscale,keel,hyper
  realformer: {placement: post, attention: realformer}
