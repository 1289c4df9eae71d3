_target_: normlab.optim.lion.Lion
beta1: 0.9
beta2: 0.99
about:
  label: Lion
  formula: W <- (1 - lr * weight_decay) W - lr * sign(beta1 m + (1 - beta1) g); m <- beta2 m + (1 - beta2) g
  origin: Chen et al. 2023, arXiv:2302.06675
  optimizer: {packing: flat, update: sign, rate_scale: 0.3}
  limits:
    beta1: {min: 0, max: 0.9999}
    beta2: {min: 0, max: 0.9999}
