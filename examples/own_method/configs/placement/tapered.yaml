_target_: my_methods.Tapered
power: 0.5
about:
  formula: x + F(Norm(x)) / l^power, and a final norm
  limits:
    power: {min: 0}
