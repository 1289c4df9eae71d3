# The default: a masked encoder under which every method learns, with its forward pass as its paper defines it.
optimizer: muon
optimizer.momentum: 0.9
parametrization: stream_rates
init: depth_scaled
lr: auto
