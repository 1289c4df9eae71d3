_target_: normlab.model.placements.attnres.AttnRes
groups: 8   # the block form sums the outputs within at most this many groups; 0 is the full form
about:
  label: Attention Residuals
  formula: F(Norm(h)), where h is a softmax-weighted mix of the embeddings and earlier branches' outputs
  origin: Kimi Team 2026, arXiv:2603.15031
  ignores: [shortcut]
  limits:
    groups: {whole: true, min: 0}
