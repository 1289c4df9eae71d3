_target_: normlab.model.shortcuts.scaled.Scaled
skip: 0.5   # the factor on x
branch: 1.0   # the factor on F
about:
  label: Scaled shortcut
  formula: skip * x + branch * F
  origin: He et al. 2016, arXiv:1603.05027
  limits:
    skip: {min: 0}
    branch: {above: 0}
