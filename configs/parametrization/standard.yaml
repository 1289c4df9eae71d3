_target_: normlab.model.parametrizations.base.Parametrization
about:
  label: Standard
  formula: no multiplier, and one rate at every width and depth
  any_optimizer: true
  any_model: true
