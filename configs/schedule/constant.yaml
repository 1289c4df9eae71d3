_target_: normlab.optim.schedules.constant
about:
  formula: linear warm-up, then lr
