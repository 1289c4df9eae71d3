_target_: normlab.model.shortcuts.none.NoShortcut
about:
  label: No shortcut
  formula: F
  origin: ablation
