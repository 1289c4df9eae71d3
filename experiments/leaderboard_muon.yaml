extends: leaderboard
study:
  question: Does the gain of the best placements survive Muon?
  design: >
    The six best placements of [the leaderboard](../leaderboard/README.md), with Pre-LN and Post-LN, train in the same
    set-up, but under Muon, with AdamW for all but the blocks' matrices. Each picks its rate anew on seed 0. This is a
    ranking of the first 200 steps, which [does not agree with results at scale](../agreement/README.md).
  hindsight: >
    The six placements, the margin and the rule for the rate come from the leaderboard's results.
  tune: {rates: [5e-3, 1.25e-2, 3e-2, 8e-2], back_off: 0.03}
  claims:
    - claim: Each of the six best placements keeps half of its gain over Pre-LN under Muon
      refuted_if: one of them keeps less.
      comment: >
        Muon itself gains more than any placement: Pre-LN under Muon ends lower than the best placement of the
        leaderboard does under AdamW. Post-LN has the Xavier init with which it also fails under AdamW
        ([leaderboard_init](../leaderboard_init/README.md)), so its row says little about Muon.
      hindsight: >
        Each bound is about half of the gain that the leaderboard measured on the same seeds. Those gains are somewhat
        flattered, since they selected the six.
      checks:
        - {label: Pre-LN learned, measure: learned, of: {placement: pre}, above: 0, premise: true}
        - {label: "Loss, ReZero minus Pre-LN", of: {placement: rezero}, minus: {placement: pre}, below: -0.076}
        - {label: "Loss, Hyper-Connections minus Pre-LN", of: {placement: hyper}, minus: {placement: pre}, below: -0.052}
        - {label: "Loss, LayerScale minus Pre-LN", of: {placement: layerscale}, minus: {placement: pre}, below: -0.043}
        - {label: "Loss, SpanNorm minus Pre-LN", of: {placement: spannorm}, minus: {placement: pre}, below: -0.040}
        - {label: "Loss, Attention Residuals minus Pre-LN", of: {placement: attnres}, minus: {placement: pre}, below: -0.036}
        - {label: "Loss, LayerNorm Scaling minus Pre-LN", of: {placement: lnscale}, minus: {placement: pre}, below: -0.030}

optimizer: muon
warmup: 0.25
parts:
  best:
    init: xavier
    embedding_std: 1.0
    grid:
      placement: hyper,attnres,rezero,layerscale,spannorm,lnscale,pre,post
