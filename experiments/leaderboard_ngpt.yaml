extends: leaderboard
study:
  question: Why does nGPT trail Pre-LN in the leaderboard?
  design: >
    nGPT's logits are cosines times a learned scale, which starts at 1 in its paper and grows slowly. A run of 200 steps
    spends much of its length waiting for that scale. This is [the leaderboard](../leaderboard/README.md)'s set-up with
    one change: the scale starts at 5.7, the square root of the width. This is a ranking of the first 200 steps, which
    [does not agree with results at scale](../agreement/README.md).
  hindsight: >
    The scale was chosen after nGPT had lost in the leaderboard, on the same five seeds. Pre-LN got no second setting.
  tune: {rates: [5e-3, 1.25e-2, 3e-2], back_off: 0.03}
  claims:
    - claim: With a larger initial logit scale, nGPT ends better than Pre-LN
      refuted_if: it ends no lower after the same steps.
      depends: >
        With a scale of 1, nGPT ends 0.054 ± 0.004 nats above Pre-LN.
      checks:
        - {label: "Loss, nGPT minus Pre-LN", of: {placement: ngpt}, minus: {placement: pre}, below: 0}

parts:
  pre: {placement: pre, warmup: 0.25, init: xavier, embedding_std: 1.0}
  ngpt: {placement: ngpt, placement.logit_scale: 5.7}
