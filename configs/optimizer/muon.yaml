_target_: normlab.optim.muon.Muon
momentum: 0.95
about:
  label: Muon
  formula: >-
    W <- (1 - lr * weight_decay) W - lr * 0.2 sqrt(max(out, in)) * Orthogonalise(Nesterov momentum) for the
    blocks' matrices; AdamW for the rest
  origin: Jordan et al. 2024, with the scale of Liu et al. 2025 (Moonlight), arXiv:2502.16982
  optimizer: {matrices_only: true, packing: stacked, update: orthogonal, rate_scale: 5}
  limits:
    momentum: {min: 0, max: 0.9999}
