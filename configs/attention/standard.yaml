_target_: normlab.model.attentions.standard.Standard
qk_norm: false
gate: false             # the heads' output times sigmoid(W x)
value_residual: false   # the values are averaged with the first block's
soft_cap: 0.0           # c in c * tanh(logits / c); 0 is off
kv_heads: null          # heads of keys and values; null is as many as heads
fused: true   # false is slower, but its gradients stay right where the logits have blown up
about:
  label: Standard attention
  formula: softmax(Q K^T / sqrt(d_h)) V
  origin: Vaswani et al. 2017, arXiv:1706.03762
  limits:
    soft_cap: {min: 0}
    kv_heads: {whole: true, min: 1}
