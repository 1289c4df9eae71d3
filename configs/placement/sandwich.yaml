_target_: normlab.model.placements.sandwich.Sandwich
embedding_norm: false   # a norm on the embeddings
about:
  label: Sandwich-LN
  formula: x + Norm(F(Norm(x))), and a final norm
  origin: Kim et al. 2025 (Peri-LN), arXiv:2502.02732
