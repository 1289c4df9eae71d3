_target_: normlab.optim.schedules.constant
about:
  label: Constant
  formula: linear warm-up, then lr
