_target_: normlab.model.placements.admin.Admin
about:
  label: Admin
  formula: Norm(omega * x + F(x)), omega = sqrt((2N + 1) / ln(2N + 1) - 1)
  origin: Liu et al. 2020, arXiv:2004.08249
  refuses:
    shortcut=none: it only weights the shortcut, so without one it is placement=post.
