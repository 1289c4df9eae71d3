_target_: normlab.model.placements.lnscale.LNScale
about:
  label: LayerNorm Scaling
  formula: x + F(Norm(x) / sqrt(l)) in block l, and a final norm
  origin: Sun et al. 2025, arXiv:2502.05795
