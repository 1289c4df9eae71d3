_target_: normlab.model.shortcuts.dropout.Dropout
p: 0.5   # the chance that an entry of x is dropped
about:
  label: Dropout shortcut
  formula: dropout(x) + F, without rescaling
  origin: He et al. 2016, arXiv:1603.05027
  limits:
    p: {min: 0, max: 1}
