_target_: normlab.model.attentions.realformer.RealFormer
mode: sum     # sum, or mean (R / l), which the authors advise from about 30 layers
qk_norm: false
gate: false             # the heads' output times sigmoid(W x)
value_residual: false   # the values are averaged with the first block's
soft_cap: 0.0           # c in c * tanh(logits / c); 0 is off
kv_heads: null          # heads of keys and values; null is as many as heads
about:
  label: RealFormer
  formula: softmax(R) V, where R = R of the block below + Q K^T / sqrt(d_h)
  origin: He et al. 2021, arXiv:2012.11747
  refuses:
    qk_clip!=0: its logits include those of the blocks below, which scaling this block's weights does not bound.
  limits:
    mode: {choices: [sum, mean]}
    soft_cap: {min: 0}
    kv_heads: {whole: true, min: 1}
