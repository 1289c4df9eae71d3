_target_: normlab.model.placements.rezero.ReZero
about:
  label: ReZero
  formula: x + a * F(x), one scalar a per block, from 0
  origin: Bachlechner et al. 2020, arXiv:2003.04887
  ignores: [norm]
  refuses:
    shortcut=none: every block would output zero, and no gradient would reach any of them.
