_target_: normlab.model.attentions.standard.Standard
qk_norm: false
about:
  formula: softmax(Q K^T / sqrt(d_h)) V
  origin: Vaswani et al. 2017, arXiv:1706.03762
