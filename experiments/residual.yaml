study:
  question: >
    What does the residual connection do for a stack, and does anything beat the plain identity?
  design: >
    Pre-LN at 12 layers with Xavier init and each of the shortcuts of He et al. 2016 (arXiv:1603.05027), each
    at its own best rate. Without a shortcut it also runs at 2 layers. The poor init gives the blocks and
    the head a std of 1, about eight times Xavier's; the poor activation is the sigmoid.
  tune: {rates: [1e-3, 3e-3, 1e-2]}
  claims:
    - claim: Without a shortcut, gradients vanish
      refuted_if: the first layer's gradient ends within 100 times of the last layer's.
      checks:
        - label: Last layer's gradient over the first's, no shortcut
          measure: starvation
          part: shortcuts
          of: {shortcut: none}
          above: 2
    - claim: Without a shortcut, deeper is worse
      refuted_if: 12 layers end no higher than 2.
      checks:
        - label: Loss with no shortcut, 12 layers minus 2
          of: {shortcut: none, depth: 12}
          minus: {depth: 2}
          above: 0
    - claim: The identity shortcut beats scaled, gated, projected and dropped ones
      refuted_if: any of them ends as low as the identity.
      checks:
        - label: Loss, scaled minus identity
          part: shortcuts
          of: {shortcut: scaled}
          minus: {shortcut: identity}
          above: 0
        - label: Loss, gated minus identity
          part: shortcuts
          of: {shortcut: gated}
          minus: {shortcut: identity}
          above: 0
        - label: Loss, projection minus identity
          part: shortcuts
          of: {shortcut: projection}
          minus: {shortcut: identity}
          above: 0
        - label: Loss, dropout minus identity
          part: shortcuts
          of: {shortcut: dropout}
          minus: {shortcut: identity}
          above: 0
    - claim: A poor init undoes the shortcut
      refuted_if: the stack still learns with an init of std 1.
      checks:
        - label: Learned with init std 1
          measure: learned
          part: poor_init
          of: {init: normal}
          below: 1
    - claim: A poor activation undoes the shortcut
      refuted_if: the stack still learns with a sigmoid in its FFN.
      checks:
        - label: Learned with a sigmoid
          measure: learned
          part: poor_activation
          of: {activation: sigmoid}
          below: 1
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

size: tiny
eval.every: 1000
depth: 12
grid:
  seed: 1,2,3
parts:
  shortcuts:
    grid:
      shortcut: identity,none,scaled,gated,projection,dropout
  shallow: {shortcut: none, depth: 2}
  poor_init: {init: normal, init_std: 1.0}
  poor_activation: {activation: sigmoid}
