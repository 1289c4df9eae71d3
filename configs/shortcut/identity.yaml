_target_: normlab.model.shortcuts.base.Shortcut
about:
  label: Identity shortcut
  formula: x + F
  origin: He et al. 2016, arXiv:1603.05027
