_target_: gated_norm.GatedNorm
rank: 16
eps: 1.0e-6
