study:
  question: >
    When gradients explode, does clipping them save the run?
  design: >
    Twelve layers with Xavier init and no norm, so that nothing else bounds the gradients, with AdamW at a
    moderate and at a high rate. Each runs with clipping at 1 and without. Gradients are recorded before
    clipping, so a lower peak means that clipping kept the weights from making it.
  claims:
    - claim: Clipping tames exploding gradients (lr 3e-3)
      refuted_if: the clipped runs' gradients peak no lower, or their loss ends no lower.
      checks:
        - label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          of: {lr: 3e-3, clip: 1}
          minus: {clip: 0}
          below: 0
        - label: Loss, clipped minus unclipped
          of: {lr: 3e-3, clip: 1}
          minus: {clip: 0}
          below: 0
    - claim: Clipping tames exploding gradients (lr 3e-2)
      refuted_if: the clipped runs' gradients peak no lower, or their loss ends no lower.
      checks:
        - label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          of: {lr: 3e-2, clip: 1}
          minus: {clip: 0}
          below: 0
        - label: Loss, clipped minus unclipped
          of: {lr: 3e-2, clip: 1}
          minus: {clip: 0}
          below: 0
  figures:
    gradients:
      kind: over_time
      options: {column: grad_norm, split: lr}
      caption: The global gradient norm before clipping.

size: tiny
eval.every: 1000
norm: none
depth: 12
grid:
  clip: 0,1
  lr: 3e-3,3e-2
  seed: 0,1,2
