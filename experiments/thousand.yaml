study:
  question: Does DeepNorm train 200 and 1,000 layers where Post-LN cannot?
  design: >
    A masked encoder under AdamW with Xavier init, as in the paper. Both placements get the same help, the
    stream-aware parametrisation: the norms on the stream take 2 / depth of the rate, and the rest of the blocks
    sqrt(12 / depth) of it. That is the main departure from the paper, which gives every parameter one rate.
    The others make the runs fit a CPU: width 32, 300 steps of 512 bytes, rotary positions, no biases in the
    linear layers, no dropout, clipping at 1, and a rate that holds for half the run and then falls to zero.
    The rate of 0.01 was chosen on seed 0 of the built-in text at up to 200 layers, and no verdict uses that seed.
    The control gives the norms the same rate as the rest of the blocks. Runs of 1,000 layers and the control
    have one seed, and a run that is clearly dead is stopped early.
  hindsight: >
    The stream-aware parametrisation and the rest of this set-up were chosen after DeepNorm had failed to learn at these
    depths in another. Keel failed there too, at 200 and at 1,000 layers, and has not been tried in this one.
  claims:
    - claim: DeepNorm trains 200 layers at a rate at which Post-LN cannot
      refuted_if: DeepNorm does not learn, or Post-LN does.
      depends: >
        With 15 / depth of a rate of 0.005 for all of the blocks, DeepNorm did not learn at this depth, on one seed
        (this study at commit 93d44a8).
      checks:
        - {label: DeepNorm learned, measure: learned, part: depth_200, of: {placement: deep}, above: 0}
        - {label: Post-LN learned, measure: learned, part: depth_200, of: {placement: post}, below: 1}
    - claim: DeepNorm trains 1,000 layers at a rate at which Post-LN cannot
      refuted_if: DeepNorm does not learn, or Post-LN does.
      depends: >
        With 15 / depth of a rate of 0.005 for all of the blocks, DeepNorm did not learn at this depth, on one seed
        (this study at commit 93d44a8).
      checks:
        - {label: DeepNorm learned, measure: learned, part: depth_1000, of: {placement: deep}, above: 0}
        - {label: Post-LN learned, measure: learned, part: depth_1000, of: {placement: post}, below: 1}
    - claim: At 200 layers DeepNorm needs the slower norms
      refuted_if: it also learns with its norms at the rate of the rest of the blocks.
      checks:
        - {label: The control learned, measure: learned, part: control, of: {placement: deep}, below: 1}
    - claim: 200 layers of DeepNorm beat 6 at each of three rates
      refuted_if: they end no lower than 6 layers at one of three rates.
      checks:
        - label: Loss, 200 layers minus 6 at 0.01
          of: &deep200 {placement: deep, depth: 200, parametrization: stream_aware}
          minus: {depth: 6, lr: 0.01}
          below: 0
        - {label: "Loss, 200 layers minus 6 at 0.005", of: *deep200, minus: {depth: 6, lr: 0.005}, below: 0}
        - {label: "Loss, 200 layers minus 6 at 0.02", of: *deep200, minus: {depth: 6, lr: 0.02}, below: 0}
    - claim: 1,000 layers of DeepNorm beat 6 at each of three rates
      refuted_if: they end no lower than 6 layers at one of three rates.
      checks:
        - label: Loss, 1,000 layers minus 6 at 0.01
          of: &deep1000 {placement: deep, depth: 1000}
          minus: {depth: 6, lr: 0.01}
          below: 0
        - {label: "Loss, 1,000 layers minus 6 at 0.005", of: *deep1000, minus: {depth: 6, lr: 0.005}, below: 0}
        - {label: "Loss, 1,000 layers minus 6 at 0.02", of: *deep1000, minus: {depth: 6, lr: 0.02}, below: 0}
  figures:
    loss:
      kind: over_time
      where: {lr: 0.01, parametrization: stream_aware}
      options: {column: gap, split: depth}
      caption: Training loss minus the floor.
    gradients:
      kind: against_depth
      part: depth_1000
      caption: Gradients at the last step of the 1,000-layer runs.

recipe: classic
# The width is set here because this depth fits two CPU cores no other way.
width: 32
bias: false
lr: 1e-2
schedule: wsd
schedule.decay: 0.5
parametrization: stream_aware
parametrization.base_width: 32
eval.every: 1000
checkpoint.keep: 1
probe.drop_layers: 0
stop_dead: true
grid:
  placement: post,deep
  seed: 1,2,3
parts:
  depth_6: {depth: 6, placement: deep, grid: {lr: "5e-3,1e-2,2e-2"}}
  depth_200: {depth: 200}
  depth_1000: {depth: 1000, seed: 1}
  control: {depth: 200, seed: 1, placement: deep, parametrization: standard, block_lr_scale: 0.245}
