_target_: normlab.model.placements.mhc.MHC
streams: 4   # from 2 to 16
rounds: 20   # Sinkhorn-Knopp iterations
about:
  label: mHC
  formula: H <- M_res H + M_post F(Norm(M_pre^T H)) on several streams, with M_res doubly stochastic; the output is Norm(sum of H)
  origin: Xie et al. 2025 (mHC), arXiv:2512.24880
  limits:
    streams: {whole: true, min: 2, max: 16}
    rounds: {whole: true, min: 1, max: 100}
