study:
  question: What does the residual connection do for a stack, and does anything beat the plain identity?
  design: >
    Causal Pre-LN with 12 layers and Xavier init trains for 300 steps under AdamW with each of the shortcuts of He et
    al. 2016 (arXiv:1603.05027), whose own experiments were on convolutional networks. Each model gets its own
    best rate, and ten seeds. The stack without a shortcut also trains at 2 layers. The poor init gives the
    blocks and the head a std of 1, about six times Xavier's, and the poor activation is the sigmoid. One of them
    undoes the shortcut if the stack then ends within 0.1 nats of the stack that has no shortcut, or worse.
  tune: {rates: [3e-4, 1e-3, 3e-3, 1e-2, 3e-2], seeds: [0, 100]}
  claims:
    - claim: Without a shortcut, gradients vanish
      refuted_if: the first layer's gradient ends within a factor of 100 of the last layer's.
      checks:
        - &learned {label: The identity learned, premise: true, measure: learned, part: shortcuts, of: {shortcut: identity}, above: 0}
        - {label: "Last layer's gradient over the first's, no shortcut", measure: starvation, part: shortcuts, of: {shortcut: none}, above: 2}
    - claim: Without a shortcut, deeper is worse
      refuted_if: 12 layers end no higher than 2.
      checks:
        - {label: "Loss with no shortcut, 12 layers minus 2", of: {shortcut: none, depth: 12}, minus: {depth: 2}, above: 0}
    - claim: The identity shortcut beats scaled, gated, projected and dropped ones
      comment: The identity clearly beats three of the four. The gated shortcut is level with it, or slightly ahead.
      refuted_if: any of them ends as low as the identity.
      checks:
        - *learned
        - &loss {label: "Loss, scaled minus identity", part: shortcuts, of: {shortcut: scaled}, minus: {shortcut: identity}, above: 0}
        - {<<: *loss, label: "Loss, gated minus identity", of: {shortcut: gated}}
        - {<<: *loss, label: "Loss, projection minus identity", of: {shortcut: projection}}
        - {<<: *loss, label: "Loss, dropout minus identity", of: {shortcut: dropout}}
    - claim: A poor init undoes the shortcut
      comment: The poor init keeps the stack from learning on every seed, but it does less harm than losing the shortcut.
      refuted_if: with an init of std 1 the stack still ends 0.1 nats under the one with no shortcut.
      checks:
        - *learned
        - {label: "Loss, init std 1 minus no shortcut", of: {init: normal, depth: 12}, minus: {init: xavier, shortcut: none}, above: -0.1}
    - claim: A poor activation undoes the shortcut
      comment: The sigmoid slows learning, but the shortcut carries the gradient past it.
      refuted_if: with a sigmoid in its FFN the stack still ends 0.1 nats under the one with no shortcut.
      checks:
        - *learned
        - {label: "Loss, sigmoid minus no shortcut", of: {activation: sigmoid, depth: 12}, minus: {activation: relu, shortcut: none}, above: -0.1}
  figures:
    loss:
      kind: over_time
      part: shortcuts
      options: {column: gap}
      caption: Training loss minus the floor, each shortcut at its best rate.
    gradients:
      kind: against_depth
      part: shortcuts
      caption: Gradients at each run's last step.

recipe: classic
objective: clm
width: 32
depth: 12
steps: 300
judge.margin: 0.1
stop_dead: true
probe: {every: 10, detail_every: 1000, drop_layers: 0}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  seed: range(11,21)
parts:
  shortcuts:
    grid: {shortcut: "identity,none,scaled,gated,projection,dropout"}
  shallow: {shortcut: none, depth: 2}
  poor_init: {init: normal, init_std: 1.0}
  poor_activation: {activation: sigmoid}
