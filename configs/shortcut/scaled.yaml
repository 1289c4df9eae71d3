_target_: normlab.model.shortcuts.scaled.Scaled
skip: 0.5
branch: 1.0
about:
  label: Scaled shortcut
  formula: skip * x + branch * F
  origin: He et al. 2016, arXiv:1603.05027
  limits:
    skip: {min: 0}
    branch: {above: 0}
