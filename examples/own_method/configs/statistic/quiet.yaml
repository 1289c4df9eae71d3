_target_: my_statistic.QuietShare
below: 0.1
