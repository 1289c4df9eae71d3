_target_: normlab.model.placements.deep.DeepNorm
about:
  label: DeepNorm
  formula: Norm(alpha * x + F(x)), alpha = (2N)^(1/4); value, output and FFN init times (8N)^(-1/4)
  origin: Wang et al. 2022 (DeepNet), arXiv:2203.00555
