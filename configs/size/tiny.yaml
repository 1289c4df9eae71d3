# @package _global_
# Learns in minutes on a laptop, even at depth 48.
width: 64
heads: auto
dropout: 0.0
seq_len: 32
batch_size: 16
steps: 300
rope_base: auto
mask_rate: auto
