_target_: torch.optim.SGD
momentum: 0.9
about:
  label: SGD
  formula: b <- momentum * b + g + weight_decay * W; W <- W - lr * b
  origin: Polyak 1964
  optimizer: {packing: flat, update: gradient, rate_scale: 100}
  limits:
    momentum: {min: 0, max: 0.9999}
