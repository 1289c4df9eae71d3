_target_: normlab.model.parametrizations.depth_mup.DepthMuP
base_width: 64
base_heads: 2
base_depth: 2
about:
  label: Depth-µP
  formula: muP, and with m = depth / base_depth, x + F(Norm(x)) / sqrt(m) with the blocks at lr / sqrt(m)
  origin: Yang et al. 2023, arXiv:2310.02244
  refuses:
    init=depth_scaled: that init already shrinks the branches with depth. Use init=xavier.
    init=gpt2: that init already shrinks the branches with depth. Use init=normal.
    init=t_fixup: that init already shrinks the branches with depth. Use init=xavier.
    init=ds_init: that init already shrinks the branches with depth. Use init=xavier.
  limits:
    base_width: {min: 1, whole: true}
    base_heads: {min: 1, whole: true}
    base_depth: {min: 1, whole: true}
