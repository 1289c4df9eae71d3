_target_: normlab.model.placements.pre.Pre
about:
  formula: x + F(Norm(x)), and a final norm
  origin: Xiong et al. 2020, arXiv:2002.04745
