_target_: normlab.model.placements.keel.Keel
alpha: null   # null is 2 * depth
about:
  label: Keel
  formula: Norm(2N * x + F(Norm(x))); the first block has no factor, and its attention no outer norm
  origin: Chen and Wei 2026, arXiv:2601.19895
  prescribes:
    norm: rmsnorm
  limits:
    alpha: {above: 0}
