# pip install schedulefree
_target_: schedulefree.AdamWScheduleFree
about:
  label: Schedule-free AdamW
  formula: z takes AdamW's steps without momentum, with gradients at (1 - beta1) z + beta1 x; x is the average of z
  origin: Defazio et al. 2024, arXiv:2405.15682
  optimizer: {adam: true, packing: flat, update: sign}
  prescribes:
    schedule: constant
  refuses:
    independent_decay=true: that would shrink the weights but not the optimiser's z.
    qk_clip!=0: that would rescale the weights but not the optimiser's z.
    placement=ngpt: that would normalise the weights but not the optimiser's z.
    norm=batchnorm: its running statistics would not be those of the averaged weights.
    norm=prepbn: its running statistics would not be those of the averaged weights.
