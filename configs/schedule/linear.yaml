_target_: normlab.optim.schedules.linear
final: 0.0
about:
  label: Linear
  formula: linear warm-up, then a straight line down to final * lr
  limits:
    final: {min: 0, max: 1}
