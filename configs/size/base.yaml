# @package _global_
# The base encoder of Vaswani et al. 2017 (arXiv:1706.03762), with FFN width 2048. For a GPU.
width: 512
heads: 8
dropout: 0.1
seq_len: 128
batch_size: 64
steps: 10000
rope_base: 10000
mask_rate: 0.15
