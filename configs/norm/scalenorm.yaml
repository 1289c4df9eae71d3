_target_: normlab.model.norms.scalenorm.ScaleNorm
eps: 1e-5
about:
  label: ScaleNorm
  formula: g * x / max(|x|, eps), one scalar g from sqrt(width)
  origin: Nguyen and Salazar 2019, arXiv:1910.05895
  limits:
    eps: {above: 0}
