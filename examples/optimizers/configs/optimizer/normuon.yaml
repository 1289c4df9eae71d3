# pip install pytorch-optimizer
_target_: pytorch_optimizer.NorMuon
momentum: 0.95
beta2: 0.95
update_scale: match_rms   # an RMS of 0.2, as in normlab's Muon, so that it can share lr with AdamW
about:
  label: NorMuon
  formula: >-
    Muon's update, with each row divided by the root of a moving mean of its mean square, for the blocks'
    matrices; AdamW for the rest
  origin: Li et al. 2025, arXiv:2510.05491
  optimizer: {matrices_only: true, group_keys: {use_muon: true}, update: orthogonal, rate_scale: 5}
