_target_: my_statistic.QuietShare
below: 0.1
about:
  formula: mean(|x| < below * RMS(x))
