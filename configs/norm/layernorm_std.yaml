_target_: normlab.model.norms.layernorm_std.LayerNormStd
eps: 1e-6
about:
  label: LayerNorm (std)
  formula: g * (x - mean(x)) / (std(x) + eps) + b, with the unbiased std
  origin: Rush 2018, The Annotated Transformer
  limits:
    eps: {above: 0}
