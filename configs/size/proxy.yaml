# @package _global_
# The set-up in which `normlab ablate` judges a change, under recipe=llama. A run takes a minute or two on one core.
# results/agreement/README.md says how it was chosen, and how often it agrees with published results.
depth: 12
width: 32
heads: 2
dropout: 0.0
seq_len: 64
batch_size: 16
steps: 2000
rope_base: 10000
mask_rate: 0.15
# A plain `lr` would yield to the recipe's `auto`.
with_recipe:
  auto.lr: 0.006        # Pre-LN's best under recipe=llama
