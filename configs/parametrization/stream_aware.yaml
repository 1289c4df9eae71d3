_target_: normlab.model.parametrizations.stream_aware.StreamAware
base_width: 64
base_heads: 2
base_depth: 2
full_rate_depth: 12
about:
  label: Stream-aware
  formula: >-
    CompleteP if the residual stream passes through no norm. If it does, the branches stay as they are,
    those norms take lr / m, and the rest of the blocks lr * min(1, sqrt(full_rate_depth / depth))
  origin: derived for normlab; see docs/parametrizations.md
  refuses:
    init=depth_scaled: that init already shrinks the branches with depth. Use init=xavier.
    init=gpt2: that init already shrinks the branches with depth. Use init=normal.
    init=t_fixup: that init already shrinks the branches with depth. Use init=xavier.
    init=ds_init: that init already shrinks the branches with depth. Use init=xavier.
  limits:
    base_width: {min: 1, whole: true}
    base_heads: {min: 1, whole: true}
    base_depth: {min: 1, whole: true}
    full_rate_depth: {min: 1, whole: true}
