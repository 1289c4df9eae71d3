# Settings under which more layers of the same width reach a lower loss, tuned at size=tiny.
# A setting is left out if the chosen method prescribes another value or refuses this one.
optimizer: muon
optimizer.momentum: 0.9
parametrization: stream_aware
attention.qk_norm: true
activation: swiglu
bias: false
objective: clm
lr: 4e-3   # the rate for AdamW; Muon's is five times this
weight_decay: 0.1
warmup: 0.05
schedule: wsd
schedule.decay: 0.5
