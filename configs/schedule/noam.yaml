_target_: normlab.optim.schedules.noam
about:
  label: Inverse square root
  formula: lr * min(t / warmup, sqrt(warmup / t))
  origin: Vaswani et al. 2017, arXiv:1706.03762
  refuses:
    warmup=0: the length of the warm-up sets the speed of its decay.
