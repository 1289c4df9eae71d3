_target_: normlab.model.ffn.FeedForward
about:
  label: Dense FFN
  formula: W_down activation(W_up x), with a hidden width of ffn_mult * width
  origin: Vaswani et al. 2017, arXiv:1706.03762
