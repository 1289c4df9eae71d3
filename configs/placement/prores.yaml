_target_: normlab.model.placements.prores.ProRes
base: pre      # pre or post
warmup: null   # T, in steps; null is steps / (4 * depth), so the last block is fully on after a quarter of the run
about:
  label: ProRes
  formula: Pre-LN or Post-LN with the branches of block l multiplied by min(1, t / (T l)) at step t
  origin: Chen et al. 2026, arXiv:2603.05369
  limits:
    base: {choices: [pre, post]}
    warmup: {above: 0}
