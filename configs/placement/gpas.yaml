_target_: normlab.model.placements.gpas.GPAS
about:
  label: GPAS
  formula: Pre-LN, and after each sum x <- x - SiLU(a) * stopgrad(x), one scalar a per block, from 0
  origin: Chen et al. 2025, arXiv:2506.22049
