_target_: normlab.model.placements.hyper.Hyper
streams: 4   # up to 64
dynamic: true   # the mixing weights also depend on the token
about:
  label: Hyper-Connections
  formula: H <- A_r^T H + B F(Norm(A_m^T H)) on several streams; the output is Norm(sum of H)
  origin: Zhu et al. 2024 (Hyper-Connections), arXiv:2409.19606
  limits:
    streams: {whole: true, min: 1, max: 64}
