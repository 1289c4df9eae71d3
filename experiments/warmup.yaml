study:
  question: Does Post-LN need a warm-up where Pre-LN does not, and does Pre-LN get to a given loss sooner?
  design: >
    Twelve layers with BERT's init (std 0.02), each placement with no warm-up and with 100 steps of it,
    and each of the four at its own best rate. Three seeds choose that rate, since a single one favours rates
    that fail on others.
  tune: {rates: [1e-3, 3e-3, 1e-2], seeds: [0, 10, 20]}
  claims:
    - claim: Post-LN needs warm-up (to reach its best loss)
      refuted_if: Post-LN at its best rate without warm-up ends within 0.05 nats of Post-LN with it.
      checks:
        - label: Post-LN's loss, no warm-up minus warm-up
          of: {placement: post, warmup: 0}
          minus: {warmup: 100}
          above: 0.05
    - claim: Pre-LN does not need warm-up (to reach its best loss)
      refuted_if: going without warm-up costs Pre-LN 0.05 nats or more.
      checks:
        - label: Pre-LN's loss, no warm-up minus warm-up
          of: {placement: pre, warmup: 0}
          minus: {warmup: 100}
          below: 0.05
    - claim: Pre-LN reaches a given loss in fewer steps
      refuted_if: Pre-LN without warm-up gets 0.25 nats under the floor no sooner than Post-LN with warm-up.
      checks:
        - label: Steps to learn, Pre-LN without warm-up minus Post-LN with it
          measure: steps_to_learn
          of: {placement: pre, warmup: 0}
          minus: {placement: post, warmup: 100}
          below: 0
  figures:
    loss:
      kind: over_time
      options: {column: gap, split: warmup}
      caption: Training loss minus the floor, each cell at its best rate.
    rates:
      kind: loss_against
      tuning: true
      caption: Final loss against the rate, on the seeds that chose it.

size: tiny
eval.every: 1000
depth: 12
init: normal
grid:
  placement: pre,post
  warmup: 0,100
  seed: 1,2,3
