# A set-up in which depth pays, tuned at size=tiny. It yields to whatever a method prescribes or refuses.
optimizer: muon
optimizer.momentum: 0.9
parametrization: stream_aware
attention.qk_norm: true
activation: swiglu
bias: false
objective: clm
lr: 4e-3   # AdamW's; Muon takes five times as much
weight_decay: 0.1
warmup: 0.05
schedule: wsd
schedule.decay: 0.5
