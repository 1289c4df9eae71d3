_target_: normlab.model.norms.none.NoNorm
about:
  formula: x
  origin: ablation
