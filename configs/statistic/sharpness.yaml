_target_: normlab.probe.statistics.sharpness.Sharpness
about:
  label: Sharpness
  formula: lr / the smallest rate at which this step's update raises its batch's loss
  origin: critical sharpness, arXiv:2601.16979
