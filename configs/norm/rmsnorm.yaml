_target_: normlab.model.norms.rmsnorm.RMSNorm
eps: 1e-6
about:
  label: RMSNorm
  formula: g * x / sqrt(mean(x^2) + eps)
  origin: Zhang and Sennrich 2019, arXiv:1910.07467
  limits:
    eps: {above: 0}
