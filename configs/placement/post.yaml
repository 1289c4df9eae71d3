_target_: normlab.model.placements.post.Post
about:
  label: Post-LN
  formula: Norm(x + F(x))
  origin: Vaswani et al. 2017, arXiv:1706.03762
