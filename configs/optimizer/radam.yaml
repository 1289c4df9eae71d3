_target_: torch.optim.RAdam
decoupled_weight_decay: true
about:
  label: RAdam
  formula: AdamW times a factor that rises from 0 as v becomes reliable, and momentum SGD in the first steps
  origin: Liu et al. 2020, arXiv:1908.03265
  optimizer: {adam: true, packing: flat, update: sign}
