_target_: normlab.model.parametrizations.mup.MuP
base_width: 64
base_heads: 2
about:
  label: µP
  formula: with w = width / base_width, the blocks' matrices take lr / w, and the head's input is divided by w
  origin: Yang et al. 2022, arXiv:2203.03466
  limits:
    base_width: {min: 1, whole: true}
    base_heads: {min: 1, whole: true}
