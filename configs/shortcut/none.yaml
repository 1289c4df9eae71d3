_target_: normlab.model.shortcuts.none.NoShortcut
about:
  formula: F
  origin: ablation
