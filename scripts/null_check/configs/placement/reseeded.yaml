_target_: reseeded.Reseeded
about:
  label: Pre-LN, reseeded
  formula: Pre-LN from other initial weights of the same distribution
