# The baseline with which most papers compare a new norm or placement: Touvron et al. 2023, arXiv:2302.13971.
objective: clm
norm: rmsnorm
activation: swiglu
bias: false
rope_base: 10000
init: normal
embedding_std: auto
lr: auto
beta2: 0.95
weight_decay: 0.1
schedule: cosine
schedule.final: 0.1
