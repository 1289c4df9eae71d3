_target_: normlab.model.norms.dyt.DyT
alpha: 0.5   # the initial value of alpha
about:
  label: DyT
  formula: g * tanh(alpha * x) + b, and a learned scalar on the embeddings
  origin: Zhu et al. 2025, arXiv:2503.10622
  limits:
    alpha: {above: 0}
