_target_: normlab.model.shortcuts.projection.Projection
about:
  formula: W x + F
  origin: He et al. 2016, arXiv:1603.05027
