study:
  question: >
    Does DeepNorm train 1,000 layers where Post-LN cannot?
  design: >
    Post-LN, DeepNorm and Keel at 6, 200 and 1,000 layers, with width 32, Xavier init and one seed. A search for
    the rate costs too much at this depth, so one rule serves all three: the embeddings and the head take 5e-3,
    and the blocks 15 / depth of that, at most all of it. A stack that does not learn here may do so at another
    rate or with more than 300 steps. A run that is clearly dead is stopped early, and so sees fewer tokens.
  claims:
    - claim: DeepNorm trains 200 layers where Post-LN cannot (300 steps, rate not tuned)
      refuted_if: DeepNorm does not learn, or Post-LN does.
      checks:
        - label: DeepNorm learned
          measure: learned
          of: {placement: deep, depth: 200}
          above: 0
        - label: Post-LN learned
          measure: learned
          of: {placement: post, depth: 200}
          below: 1
    - claim: DeepNorm trains 1,000 layers where Post-LN cannot (300 steps, rate not tuned)
      refuted_if: DeepNorm does not learn, or Post-LN does.
      checks:
        - label: DeepNorm learned
          measure: learned
          of: {placement: deep, depth: 1000}
          above: 0
        - label: Post-LN learned
          measure: learned
          of: {placement: post, depth: 1000}
          below: 1
    - claim: DeepNorm keeps gradients level over 1,000 layers
      refuted_if: the first and last layers' gradients end 100 times apart.
      checks:
        - label: Last layer's gradient over the first's
          measure: starvation
          of: {placement: deep, depth: 1000}
          above: -2
          below: 2
    - claim: Keel trains 200 layers (300 steps, rate not tuned)
      refuted_if: it does not learn.
      checks:
        - label: Keel learned
          measure: learned
          of: {placement: keel, depth: 200}
          above: 0
    - claim: Keel trains 1,000 layers (300 steps, rate not tuned)
      refuted_if: it does not learn.
      checks:
        - label: Keel learned
          measure: learned
          of: {placement: keel, depth: 1000}
          above: 0
    - claim: 1,000 layers of DeepNorm beat 6
      refuted_if: they end no lower after the same tokens, each at the rate that the rule gives it.
      checks:
        - label: Loss, 1,000 layers minus 6
          of: {placement: deep, depth: 1000}
          minus: {depth: 6}
          below: 0
  figures:
    loss:
      kind: over_time
      options: {column: gap, split: depth}
      caption: Training loss minus the floor.
    gradients:
      kind: against_depth
      part: depth_1000
      caption: Gradients at the last step of the 1,000-layer runs.

# The width is set here because this depth fits two CPU cores no other way.
width: 32
lr: 5e-3
eval.every: 1000
eval.tokens: 8192
checkpoint.keep: 1
stop_dead: true
grid:
  placement: post,deep,keel
parts:
  depth_6: {depth: 6}
  depth_200: {depth: 200, block_lr_scale: 0.075}
  depth_1000: {depth: 1000, block_lr_scale: 0.015}
