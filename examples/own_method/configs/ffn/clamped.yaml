_target_: my_ffn.ClampedSwiGLU
limit: 10.0
about:
  label: Clamped SwiGLU
  formula: W_down (clamp(value, -limit, limit) * SiLU(min(gate, limit)))
  inert:
    activation: has its own
