_target_: normlab.model.norms.batchnorm.BatchNorm
eps: 1e-5
momentum: 0.1   # a batch's weight in the running statistics
about:
  label: BatchNorm
  formula: g * (x - mean) / sqrt(var + eps) + b, per feature over the batch's real tokens
  origin: Ioffe and Szegedy 2015, arXiv:1502.03167
  batch_statistics: true
  limits:
    eps: {above: 0}
    momentum: {above: 0, max: 1}
