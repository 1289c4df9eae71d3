_target_: normlab.model.attentions.standard.Standard
qk_norm: false
fused: true   # false is slower, but its gradients stay right where the logits have blown up
about:
  label: Standard attention
  formula: softmax(Q K^T / sqrt(d_h)) V
  origin: Vaswani et al. 2017, arXiv:1706.03762
