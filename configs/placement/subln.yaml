_target_: normlab.model.placements.subln.SubLN
about:
  label: Sub-LN
  formula: Pre-LN with a norm before each branch's last matrix; value, output and FFN init times sqrt(ln 2N)
  origin: Wang et al. 2022 (Magneto), arXiv:2210.06423
