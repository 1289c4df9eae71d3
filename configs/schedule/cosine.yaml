_target_: normlab.optim.schedules.cosine
final: 0.0
about:
  label: Cosine
  formula: linear warm-up, then half a cosine down to final * lr
  origin: Loshchilov and Hutter 2017, arXiv:1608.03983
  limits:
    final: {min: 0, max: 1}
