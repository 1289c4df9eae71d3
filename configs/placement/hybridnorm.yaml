_target_: normlab.model.placements.hybridnorm.HybridNorm
first_pre: false   # true is HybridNorm*, whose first block is Pre-LN
about:
  label: HybridNorm
  formula: y = x + Attn(x) with RMSNorm on q, k and v; then z + FFN(z) with z = Norm(y); a final norm
  origin: Zhuo et al. 2025, arXiv:2503.04598
  prescribes:
    norm: rmsnorm
  refuses:
    attention.qk_norm=true: it already normalises queries and keys.
    qk_clip!=0: it normalises queries and keys, which undoes the clip.
    init=gpt2: it already shrinks the output matrices with depth, as that init does. Use init=normal.
