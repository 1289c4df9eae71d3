_target_: normlab.model.placements.spannorm.SpanNorm
about:
  label: SpanNorm
  formula: y = Norm(x + Attn(x)), then Norm(x + FFN(y)); the first block's attention reads Norm(x)
  origin: Wang et al. 2026, arXiv:2601.22580
  refuses:
    init=gpt2: it already shrinks the output matrices with depth, as that init does. Use init=normal.
