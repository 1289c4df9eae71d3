_target_: normlab.model.placements.olmo2.Olmo2
about:
  label: OLMo 2
  formula: x + Norm(F(x)), and a final norm; QK-norm over the whole projection
  origin: Team OLMo 2025 (OLMo 2), arXiv:2501.00656
  prescribes:
    norm: rmsnorm
    attention.qk_norm: true
    z_loss: 1e-4
    bias: false
    init: normal
    init_std: auto
    embedding_std: auto
