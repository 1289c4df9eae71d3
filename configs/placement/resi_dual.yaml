_target_: normlab.model.placements.resi_dual.ResiDual
about:
  label: ResiDual
  formula: x <- Norm(x + F(x)) and r <- r + F(x); the output is x + Norm(r)
  origin: Xie et al. 2023, arXiv:2304.14802
