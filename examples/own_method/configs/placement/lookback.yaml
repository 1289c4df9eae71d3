_target_: my_lookback.LookBack
about:
  label: Look-back
  formula: x + F(Norm(x + a * the state at half the depth)), and a final norm
