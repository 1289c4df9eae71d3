study:
  question: >
    What does a norm buy, and does it matter which?
  design: >
    Pre-LN with Xavier init, every cell at its own best rate. LayerNorm, RMSNorm and no norm run at 6 layers on
    packed text. PRepBN runs beside LayerNorm with the init that it prescribes (std 0.02). Three norms run on
    batches of four documents, each cut or padded to 128 tokens; this BatchNorm leaves the padding out of its
    statistics. These two parts take 600 steps, because in 300 their LayerNorm baseline does not learn on every
    seed. The stack with no norm also runs at 24 layers, with unfused attention, whose gradients stay right when
    the logits blow up.
  tune: {rates: [1e-3, 3e-3, 1e-2]}
  claims:
    - claim: Normalising speeds up convergence
      refuted_if: at 6 layers LayerNorm gets 0.25 nats under the floor no sooner than no norm.
      checks:
        - label: Steps to learn, LayerNorm minus no norm
          measure: steps_to_learn
          part: packed
          of: {norm: layernorm}
          minus: {norm: none}
          below: 0
    - claim: RMSNorm matches LayerNorm
      refuted_if: their losses differ by 0.05 nats or more.
      checks:
        - label: LayerNorm learned
          premise: true
          measure: learned
          part: packed
          of: {norm: layernorm}
          above: 0
        - label: Loss, RMSNorm minus LayerNorm
          part: packed
          of: {norm: rmsnorm}
          minus: {norm: layernorm}
          above: -0.05
          below: 0.05
    - claim: RMSNorm costs less than LayerNorm
      refuted_if: its step is no faster on this hardware.
      checks:
        - label: Step time, RMSNorm minus LayerNorm
          measure: step_ms
          part: packed
          of: {norm: rmsnorm}
          minus: {norm: layernorm}
          below: 0
    - claim: BatchNorm suffers on small, padded batches of text
      refuted_if: it ends within 0.05 nats of LayerNorm there.
      checks:
        - label: LayerNorm learned
          premise: true
          measure: learned
          part: padded
          of: {norm: layernorm}
          above: 0
        - label: Loss, BatchNorm minus LayerNorm
          part: padded
          of: {norm: batchnorm}
          minus: {norm: layernorm}
          above: 0.05
    - claim: GroupNorm does not suffer on them
      refuted_if: it ends 0.05 nats or more above LayerNorm there.
      checks:
        - label: LayerNorm learned
          premise: true
          measure: learned
          part: padded
          of: {norm: layernorm}
          above: 0
        - label: Loss, GroupNorm minus LayerNorm
          part: padded
          of: {norm: groupnorm}
          minus: {norm: layernorm}
          below: 0.05
    - claim: PRepBN reaches LayerNorm's quality
      refuted_if: it ends 0.05 nats or more above LayerNorm.
      checks:
        - label: LayerNorm learned
          premise: true
          measure: learned
          part: folding
          of: {norm: layernorm}
          above: 0
        - label: Loss, PRepBN minus LayerNorm
          part: folding
          of: {norm: prepbn}
          minus: {norm: layernorm}
          below: 0.05
    - claim: PRepBN folds away
      refuted_if: folding the trained model moves a logit by 1e-4 of the largest.
      checks:
        - label: Relative change of the logits
          measure: fold_error
          part: folding
          of: {norm: prepbn}
          below: -4
    - claim: With no norm, deep stacks blow up
      refuted_if: at 24 layers the largest gradient stays within 1,000 times of LayerNorm's, or the stack learns.
      checks:
        - label: Largest gradient, no norm over LayerNorm
          measure: peak_gradient
          part: deep
          of: {norm: none}
          minus: {norm: layernorm}
          above: 3
        - label: Learned with no norm
          measure: learned
          part: deep
          of: {norm: none}
          below: 1
  figures:
    packed:
      kind: over_time
      part: packed
      options: {column: gap}
      caption: Training loss minus the floor at 6 layers, each norm at its best rate.
    padded:
      kind: over_time
      part: padded
      options: {column: gap}
      caption: The same on small, padded batches.
    deep:
      kind: against_depth
      part: deep
      options: {columns: [stream_rms, grad_norm], step: 1}
      caption: The stream and the gradients of the 24-layer stacks at the first step.

size: tiny
eval.every: 1000
grid:
  seed: 1,2,3
parts:
  packed:
    grid:
      norm: layernorm,rmsnorm,none
  folding:
    init: normal
    steps: 600
    grid:
      norm: layernorm,prepbn
  padded:
    data.packed: false
    batch_size: 4
    seq_len: 128
    steps: 600
    grid:
      norm: layernorm,batchnorm,groupnorm
  deep:
    depth: 24
    attention.fused: false
    grid:
      norm: layernorm,none
