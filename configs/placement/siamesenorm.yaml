_target_: normlab.model.placements.siamesenorm.SiameseNorm
about:
  label: SiameseNorm
  formula: x <- Norm(x); o = F(Norm(x + Norm(y))); x <- x + o / sqrt(2l); y <- y + o; the output is Norm(Norm(x) + Norm(y))
  origin: Li et al. 2026, arXiv:2602.08064
