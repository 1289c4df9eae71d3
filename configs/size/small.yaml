# @package _global_
# Between tiny and base: for a patient laptop or a GPU.
width: 256
heads: 4
dropout: 0.0
seq_len: 128
batch_size: 32
steps: 2000
rope_base: 10000
mask_rate: 0.15
