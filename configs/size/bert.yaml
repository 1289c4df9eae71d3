# @package _global_
# BERT-base (Devlin et al. 2019, arXiv:1810.04805, appendix A.2), without the next-sentence task.
depth: 12
width: 768
heads: 12
dropout: 0.1
seq_len: 512
batch_size: 256
steps: 1000000
rope_base: 10000
mask_rate: 0.15
lr: 1e-4
precision: bf16
with_recipe:
  masking: bert
  tie_embeddings: true
  auto.data.max_tokens: null
  tokenizer: pretrained
  tokenizer.id: google-bert/bert-base-uncased
