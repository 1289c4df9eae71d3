_target_: normlab.model.placements.pre.Pre
about:
  label: Pre-LN
  formula: x + F(Norm(x)), and a final norm
  origin: Xiong et al. 2020, arXiv:2002.04745
