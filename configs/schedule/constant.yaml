_target_: normlab.training.schedules.constant
about:
  formula: linear warm-up, then lr
