study:
  question: Do more layers of the same width lower the loss under recipe=modern?
  design: >
    Pre-LN and DeepNorm train at 2, 6, 24 and 96 layers, and Post-LN at 6, 8, 12 and 24, each at its own best rate. The
    width is 32 throughout, half of what size=tiny gives, so a deeper model is a larger one: 96 layers have 1.6 million
    parameters, 32 times as many as 2 layers. [equal_parameters](../equal_parameters/README.md) holds the size fixed
    instead.

    Seed 0 chooses the rates, and it is also the seed on which the recipe was tuned. The verdicts use five other seeds,
    and three of them at 96 layers and for Post-LN.
  tune: {rates: [1e-2, 2e-2, 4e-2]}
  claims:
    - claim: Pre-LN improves from 2 to 6 to 24 layers under recipe=modern, with up to 8 times the parameters
      refuted_if: a deeper model ends no lower than a shallower one.
      depends: >
        At equal parameters, 24 layers end 0.07 ± 0.04 nats above 6 ([equal_parameters](../equal_parameters/README.md)).
        Under AdamW with no parametrisation, Pre-LN is no better at 18 layers than at 6 ([depth](../depth/README.md)).
      checks:
        - {label: "Loss, 6 layers minus 2", of: {placement: pre, depth: 6}, minus: {depth: 2}, below: 0}
        - {label: "Loss, 24 layers minus 6", of: {placement: pre, depth: 24}, minus: {depth: 6}, below: 0}
    - claim: Pre-LN is no worse at 96 layers than at 24 under recipe=modern, with 4 times the parameters
      refuted_if: it ends more than 0.02 nats higher.
      depends: >
        Under AdamW with no parametrisation, Pre-LN ends 0.18 nats higher at 100 layers than at 18
        ([depth](../depth/README.md)).
      checks:
        - {label: "Loss, 96 layers minus 24", of: {placement: pre, depth: 96}, minus: {depth: 24}, below: 0.02}
    - claim: DeepNorm improves from 2 to 6 to 24 layers under recipe=modern, with up to 8 times the parameters
      refuted_if: a deeper model ends no lower than a shallower one.
      checks:
        - {label: "Loss, 6 layers minus 2", of: {placement: deep, depth: 6}, minus: {depth: 2}, below: 0}
        - {label: "Loss, 24 layers minus 6", of: {placement: deep, depth: 24}, minus: {depth: 6}, below: 0}
    - claim: DeepNorm is no worse at 96 layers than at 24 under recipe=modern, with 4 times the parameters
      refuted_if: it ends more than 0.02 nats higher.
      depends: >
        Under AdamW with no parametrisation, DeepNorm ends 0.12 nats higher at 100 layers than at 18
        ([depth](../depth/README.md)).
      checks:
        - {label: "Loss, 96 layers minus 24", of: {placement: deep, depth: 96}, minus: {depth: 24}, below: 0.02}
    - claim: Post-LN learns at 6 layers under recipe=modern, and no longer at 24
      refuted_if: it fails on a seed at 6 layers, or learns on one at 24.
      depends: >
        These rates are too high for Post-LN. On one seed of the built-in text it learns at 12 layers with 0.005, and
        not at 24 even with 0.0025; docs/recipes.md has that command.
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: post, depth: 6}, above: 0}
        - {label: Learned at 24 layers, measure: learned, of: {placement: post, depth: 24}, below: 1}
  figures:
    depth:
      kind: loss_against
      options: {key: depth, best_rate: true}
      caption: Final loss against depth, each model at its best rate.
    rates:
      kind: loss_against
      tuning: true
      options: {split: placement}
      caption: Final loss against the rate, on the seed that chose it.

recipe: modern
width: 32
eval.every: 1000
checkpoint.every: 0
probe.drop_layers: 0
stop_dead: true
grid:
  placement: pre,deep
  seed: 1,2,3
parts:
  shallow:
    grid: {depth: "2,6,24", seed: "1,2,3,4,5"}
  deep: {depth: 96}
  post:
    placement: post
    grid: {depth: "6,8,12,24"}
