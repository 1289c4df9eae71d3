_target_: torch.optim.Adafactor
about:
  label: Adafactor
  formula: W <- (1 - lr * weight_decay) W - min(lr, 1 / sqrt(t)) * RMS(W) * g / sqrt(v), v factored; no momentum
  origin: Shazeer and Stern 2018, arXiv:1804.04235
  optimizer: {update: relative, rate_scale: 20}
