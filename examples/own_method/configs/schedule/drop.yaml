_target_: my_schedule.drop
factor: 0.1
about:
  formula: linear warm-up, then lr, and factor * lr for the last fifth of the steps
