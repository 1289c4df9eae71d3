study:
  question: Does QK-clip save a run whose attention logits blow up?
  design: >
    Causal Pre-LN with 4 layers under Muon, without weight decay and at twenty times its default rate, so that the
    logits blow up. The rate and the limit of 30 were chosen on seed 0 of the built-in text.
  claims:
    - claim: QK-clip holds the attention logits near its limit
      refuted_if: the largest logit of a step is typically more than a quarter away from the limit.
      checks:
        - {label: Largest logit without it, premise: true, measure: peak_logit, of: {qk_clip: 0}, above: 3}
        - {label: Largest logit over the limit, measure: logit_over_limit, of: {qk_clip: 30}, above: 0.75, below: 1.25}
    - claim: With QK-clip that run learns, and ends lower
      refuted_if: it fails to learn, or ends no lower than without.
      checks:
        - {label: Learned, measure: learned, of: {qk_clip: 30}, above: 0}
        - {label: "Loss, with minus without", of: {qk_clip: 30}, minus: {qk_clip: 0}, below: 0}
  figures:
    loss:
      kind: over_time
      options: {column: gap}
      caption: Training loss minus the floor.
    logits:
      kind: against_depth
      options: {columns: [attn_max_logit]}
      caption: The largest absolute attention logit of each layer at the last step. QK-clip bounds only the positive ones.

recipe: classic
objective: clm
depth: 4
optimizer: muon
lr: 0.1
weight_decay: 0
eval.every: 1000
checkpoint.every: 0
grid:
  qk_clip: 0,30
  seed: 1,2,3
