study:
  question: How deep can Post-LN go, is it worth having when shallow, and does DeepNorm extend it?
  design: >
    Three placements at 6, 12 and 24 layers with Xavier init, each at its own best rate. The base init decides
    how large the branches start, so the shallow comparison is repeated with BERT's init (std 0.02). The
    claims about deep stacks are checked at 24 layers; the table shows where the trouble starts. Three seeds
    choose each rate, since a single one favours rates that fail on others.
  tune: {rates: [3e-4, 1e-3, 3e-3, 1e-2], seeds: [0, 10, 20]}
  claims:
    - claim: Past about 12 layers Pre-LN is the safer choice (checked at 24)
      refuted_if: at 24 layers Post-LN learns on as many seeds as Pre-LN, or ends no worse.
      checks:
        - label: Loss at 24 layers, Post-LN minus Pre-LN
          part: xavier
          of: {placement: post, depth: 24}
          minus: {placement: pre}
          above: 0
        - label: Learned at 24 layers, Pre-LN minus Post-LN
          measure: learned
          part: xavier
          of: {placement: pre, depth: 24}
          minus: {placement: post}
          above: 0
    - claim: A shallow Post-LN that trains ends better (Xavier init)
      refuted_if: at 6 layers Post-LN ends no lower than Pre-LN.
      checks:
        - label: Post-LN learned at 6 layers
          premise: true
          measure: learned
          part: xavier
          of: {placement: post, depth: 6}
          above: 0
        - label: Loss at 6 layers, Post-LN minus Pre-LN
          part: xavier
          of: {placement: post, depth: 6}
          minus: {placement: pre}
          below: 0
    - claim: A shallow Post-LN that trains ends better (init std 0.02)
      refuted_if: at 6 layers Post-LN ends no lower than Pre-LN.
      checks:
        - label: Post-LN learned at 6 layers
          premise: true
          measure: learned
          part: normal
          of: {placement: post}
          above: 0
        - label: Loss at 6 layers, Post-LN minus Pre-LN
          part: normal
          of: {placement: post}
          minus: {placement: pre}
          below: 0
    - claim: DeepNorm rescues deep Post-LN
      refuted_if: at 24 layers DeepNorm fails to learn, or ends no lower than Post-LN.
      checks:
        - label: Loss at 24 layers, DeepNorm minus Post-LN
          part: xavier
          of: {placement: deep, depth: 24}
          minus: {placement: post}
          below: 0
        - label: DeepNorm learned at 24 layers
          measure: learned
          part: xavier
          of: {placement: deep, depth: 24}
          above: 0
  figures:
    rates:
      kind: loss_against
      part: xavier
      tuning: true
      options: {split: depth}
      caption: Final loss against the rate at each depth, with Xavier init, on the seeds that chose the rate.
    gradients:
      kind: against_depth
      part: xavier
      where: {depth: 24}
      caption: Gradients at the last step of the 24-layer runs, each placement at its best rate.

size: tiny
eval.every: 1000
grid:
  seed: 1,2,3
parts:
  xavier:
    grid:
      placement: pre,post,deep
      depth: 6,12,24
  normal:
    init: normal
    depth: 6
    grid:
      placement: pre,post
