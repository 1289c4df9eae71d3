# @package _global_
# The smallest GPT-2 (Radford et al. 2019), on the batch, rate and steps of llm.c's reproduction (scripts/run_gpt2_124M.sh):
# one pass over FineWeb's sample of 10 billion tokens.
depth: 12
width: 768
heads: 12
dropout: 0.0
seq_len: 1024
batch_size: 512
steps: 18865
rope_base: 10000
mask_rate: 0.15
lr: 6e-4
precision: bf16
# Read as part of the recipe, so a method that refuses one of these goes without it.
with_recipe:
  objective: clm
  tie_embeddings: true
  head_bias: false
  auto.data.max_tokens: null
  tokenizer: pretrained
  tokenizer.id: openai-community/gpt2
