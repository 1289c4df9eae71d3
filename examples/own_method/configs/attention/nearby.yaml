_target_: my_attention.Nearby
slope: 0.1
qk_norm: false
gate: false
about:
  label: Nearby attention
  formula: softmax(Q K^T / sqrt(d_h) - slope * distance) V
