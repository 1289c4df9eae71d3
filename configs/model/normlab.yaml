_target_: normlab.model.encoder.Encoder
about:
  label: normlab
  formula: normlab's own stack, built from the placement, norm, shortcut, attention and FFN
  origin: docs/methods.md
