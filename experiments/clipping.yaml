study:
  question: >
    When gradients explode, does clipping them save the run?
  design: >
    Twelve layers with no norm, so that nothing else bounds the gradients, with AdamW and clipping at 1 or none.
    With an init of std 0.02 the stack starts sound. Its two rates are those of 3e-3, 1e-2 and 3e-2 at which an
    unclipped run on seed 0 diverged. With Xavier init it has exploded before the first step, and a run that stays
    near that huge first loss counts as stalled, not as diverged. Gradients are
    recorded before clipping, so a lower peak means that clipping kept the weights from making it. Attention is
    unfused, as the fused kernel's gradients go wrong when the logits blow up.
  claims:
    - claim: Clipping tames exploding gradients (from a high rate, 1e-2)
      refuted_if: the clipped runs diverge too, or their gradients peak no lower.
      checks:
        - label: Unclipped runs diverged
          premise: true
          measure: diverged
          part: sound_start
          of: {lr: 1e-2, clip: 0}
          above: 0
        - label: Clipped runs diverged
          measure: diverged
          part: sound_start
          of: {lr: 1e-2, clip: 1}
          below: 1
        - label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          part: sound_start
          of: {lr: 1e-2, clip: 1}
          minus: {clip: 0}
          below: 0
    - claim: Clipping tames exploding gradients (from a very high rate, 3e-2)
      refuted_if: the clipped runs diverge too, or their gradients peak no lower.
      checks:
        - label: Unclipped runs diverged
          premise: true
          measure: diverged
          part: sound_start
          of: {lr: 3e-2, clip: 0}
          above: 0
        - label: Clipped runs diverged
          measure: diverged
          part: sound_start
          of: {lr: 3e-2, clip: 1}
          below: 1
        - label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          part: sound_start
          of: {lr: 3e-2, clip: 1}
          minus: {clip: 0}
          below: 0
    - claim: Clipping tames exploding gradients (from the init)
      refuted_if: the clipped runs diverge too, or their gradients peak no lower.
      checks:
        - label: Unclipped runs diverged
          premise: true
          measure: diverged
          part: exploded_start
          of: {lr: 3e-3, clip: 0}
          above: 0
        - label: Clipped runs diverged
          measure: diverged
          part: exploded_start
          of: {lr: 3e-3, clip: 1}
          below: 1
        - label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          part: exploded_start
          of: {lr: 3e-3, clip: 1}
          minus: {clip: 0}
          below: 0
  figures:
    sound_start:
      kind: over_time
      part: sound_start
      options: {column: grad_norm, split: lr}
      caption: The global gradient norm before clipping, with an init of std 0.02. A seed that has diverged keeps its last value in the median, which then runs flat.
    exploded_start:
      kind: over_time
      part: exploded_start
      options: {column: grad_norm}
      caption: The same with Xavier init.

size: tiny
eval.every: 1000
norm: none
attention.fused: false
depth: 12
grid:
  clip: 0,1
  seed: 1,2,3
parts:
  sound_start:
    init: normal
    grid:
      lr: 1e-2,3e-2
  exploded_start: {lr: 3e-3}
