_target_: normlab.model.norms.layernorm.LayerNorm
eps: 1e-5
about:
  label: LayerNorm
  formula: g * (x - mean(x)) / sqrt(var(x) + eps) + b
  origin: Ba et al. 2016, arXiv:1607.06450
  limits:
    eps: {above: 0}
