_target_: my_methods.MeanAbsNorm
eps: 1e-6
about:
  formula: g * x / (mean|x| + eps)
