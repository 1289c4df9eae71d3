_target_: normlab.model.norms.none.NoNorm
about:
  label: No norm
  formula: x
  origin: ablation
  normalises: false
