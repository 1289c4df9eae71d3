_target_: normlab.model.norms.groupnorm.GroupNorm
groups: ${heads}   # equal groups, of at least 4 features each
eps: 1e-5
about:
  label: GroupNorm
  formula: g * (x - mean) / sqrt(var + eps) + b, per token within each group of features
  origin: Wu and He 2018, arXiv:1803.08494
  limits:
    groups: {whole: true, min: 1}
    eps: {above: 0}
