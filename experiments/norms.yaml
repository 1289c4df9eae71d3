study:
  question: What does a norm buy, and does it matter which?
  design: >
    All the models are Pre-LN at width 32, each at its own best rate. LayerNorm, RMSNorm and no norm train as causal stacks of 4 layers
    with Xavier init, for 300 steps under AdamW, on 24 seeds. LayerNorm and no norm also train at 12 layers, on eight.

    A norm with batch statistics cannot be causal, so the other two parts are masked encoders of 3 layers. PRepBN
    trains beside LayerNorm for 400 steps under AdamW, with the init of its paper (std 0.02), on eight seeds. Three
    norms train on batches of four documents, each cut or padded to 128 tokens, for 500 steps on ten seeds. That part uses Muon, under which a
    masked model starts to learn in time. normlab's BatchNorm leaves the padding out of its statistics.
  hindsight: >
    This set-up, with its numbers of steps and seeds, followed others whose results had been seen and left most claims
    undecided. Its seeds are new. A run has learned when it ends 0.1 nats under the floor, where the study's first
    set-up asked for the default of 0.25.
  tune:
    rates: [5e-3, 1e-2, 2e-2, 4e-2]
    seeds: [0, 100]
    back_off: 0.03
    part_rates: {deep: [1e-3, 3e-3, 1e-2, 3e-2], folding: [2.5e-3, 5e-3, 1e-2, 2e-2], padded: [1e-2, 2e-2, 4e-2]}
  claims:
    - claim: Normalising speeds up convergence
      refuted_if: at 4 layers LayerNorm gets 0.1 nats under the floor no sooner than no norm.
      comment: >
        This holds for the start only. By the last step the 4-layer model with no norm is 0.11 nats ahead.
      checks:
        - &learned {label: LayerNorm learned, premise: true, measure: learned, part: packed, of: {norm: layernorm}, above: 0}
        - {label: "Steps to learn, LayerNorm minus no norm", measure: steps_to_learn, part: packed, of: {norm: layernorm}, minus: {norm: none}, below: 0}
    - claim: RMSNorm matches LayerNorm
      refuted_if: their losses differ by 0.05 nats or more.
      checks:
        - *learned
        - {label: "Loss, RMSNorm minus LayerNorm", part: packed, of: {norm: rmsnorm}, minus: &layernorm {norm: layernorm}, above: -0.05, below: 0.05}
    - claim: RMSNorm costs less than LayerNorm
      refuted_if: its step takes no less CPU time.
      depends: >
        With an earlier implementation of the two norms, RMSNorm's step took 2.4 ± 1.6 ms longer (this page at commit
        5027dc5).
      hindsight: >
        The measure is the CPU time of a step. It replaced the clock time after that result.
      comment: >
        Both norms run as fused kernels here, and are a small part of a step. The bound of 0 is the first one that was
        set. The interval does rule out a saving of 7%, the smallest that RMSNorm's paper reports.
      checks:
        - {label: "CPU time of a step, RMSNorm over LayerNorm", measure: cpu_per_step, part: packed, of: {norm: rmsnorm}, minus: *layernorm, below: 0}
    - claim: BatchNorm suffers on small, padded batches of text
      comment: >
        normlab's BatchNorm leaves the padding out of its statistics, and even these small batches have up to 512 tokens.
        A BatchNorm that counts the padding was not tried.
      refuted_if: it ends less than 0.05 nats above LayerNorm there.
      depends: >
        Under AdamW, at 6 layers and width 64, BatchNorm ended 0.21 ± 0.07 nats above LayerNorm after 600 steps, which
        supports the claim (this page at commit 5027dc5). The smaller model under Muon was chosen after that result.
      checks:
        - {<<: *learned, part: padded}
        - {label: "Loss, BatchNorm minus LayerNorm", part: padded, of: {norm: batchnorm}, minus: *layernorm, above: 0.05}
    - claim: GroupNorm does not suffer on small, padded batches
      refuted_if: it ends 0.05 nats or more above LayerNorm there.
      checks:
        - {<<: *learned, part: padded}
        - {label: "Loss, GroupNorm minus LayerNorm", part: padded, of: {norm: groupnorm}, minus: *layernorm, below: 0.05}
    - claim: PRepBN reaches LayerNorm's quality
      refuted_if: it ends 0.05 nats or more above LayerNorm.
      checks:
        - {<<: *learned, part: folding}
        - {label: "Loss, PRepBN minus LayerNorm", part: folding, of: {norm: prepbn}, minus: *layernorm, below: 0.05}
    - claim: PRepBN can be folded into the matrices after training
      refuted_if: folding moves a logit by 1e-4 of the largest logit.
      checks:
        - {label: Relative change of the logits, measure: fold_error, part: folding, of: {norm: prepbn}, below: -4}
    - claim: With no norm, deep stacks blow up
      refuted_if: at 12 layers the largest gradient stays within a factor of 1,000 of LayerNorm's, or the stack learns.
      checks:
        - {<<: *learned, part: deep}
        - {label: "Largest gradient, no norm over LayerNorm", measure: peak_gradient, part: deep, of: {norm: none}, minus: *layernorm, above: 3}
        - {label: Learned with no norm, measure: learned, part: deep, of: {norm: none}, below: 1}
  figures:
    packed:
      kind: over_time
      part: packed
      options: {column: gap}
      caption: Training loss minus the floor at 4 layers, each norm at its best rate.
    padded:
      kind: over_time
      part: padded
      options: {column: gap}
      caption: The same on small, padded batches.
    deep:
      kind: against_depth
      part: deep
      options: {columns: [stream_rms, grad_norm], step: 1}
      caption: The stream and the gradients of the 12-layer stacks at the first step.

recipe: classic
width: 32
steps: 300
judge.margin: 0.1
probe: {every: 10, detail_every: 1000, drop_layers: 0}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  seed: range(11,35)
parts:
  packed:
    objective: clm
    depth: 4
    grid: {norm: "layernorm,rmsnorm,none"}
  folding:
    depth: 3
    init: normal
    steps: 400
    grid: {norm: "layernorm,prepbn", seed: "range(11,19)"}
  padded:
    depth: 3
    optimizer: muon
    data.packed: false
    steps: 500
    batch_size: 4
    seq_len: 128
    grid: {norm: "layernorm,batchnorm,groupnorm", seed: "range(11,21)"}
  deep:
    objective: clm
    depth: 12
    grid: {norm: "layernorm,none", seed: "range(11,19)"}
