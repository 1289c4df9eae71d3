_target_: normlab.optim.schedules.wsd
decay: 0.2
final: 0.0
about:
  label: WSD
  formula: linear warm-up, then lr, then a straight line down to final * lr over the last decay * steps
  origin: Hu et al. 2024 (MiniCPM), arXiv:2404.06395
  limits:
    final: {min: 0, max: 1}
    decay: {above: 0, max: 1}
