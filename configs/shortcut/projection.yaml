_target_: normlab.model.shortcuts.projection.Projection
about:
  label: Projection shortcut
  formula: W x + F
  origin: He et al. 2016, arXiv:1603.05027
