_target_: normlab.model.norms.derf.Derf
alpha: 0.5   # the initial value of alpha
about:
  label: Derf
  formula: g * erf(alpha * x + s) + b, and a learned scalar on the embeddings
  origin: Chen et al. 2025, arXiv:2512.10938
  limits:
    alpha: {above: 0}
