_target_: normlab.model.shortcuts.base.Shortcut
about:
  formula: x + F
  origin: He et al. 2016, arXiv:1603.05027
