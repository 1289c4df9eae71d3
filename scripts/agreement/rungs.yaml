# The ladder's set-ups. results/agreement/PLAN.md gives the reasons.
shared: [recipe=llama, depth=12, width=32, heads=2, ffn_mult=4, seq_len=64, batch_size=16, steps=2000]
first_rate: 0.012

# Any of these may become size=proxy. They are trained in this order.
candidates:
  steps-50: [steps=50]
  steps-200: [steps=200]
  steps-600: [steps=600]
  steps-2000: []
  deep: [depth=24, batch_size=8]
  bpe: [tokenizer=bpe, tokenizer.vocab_size=1024]
  wide: [width=64, batch_size=8, steps=1000]
  long-context: [seq_len=256, batch_size=4]
  steps-5000: [steps=5000]

# Its baseline does not learn on the text that `normlab ablate` uses by default.
ruled_out: [bpe]

# The scoring half is also trained on these, once the proxy has been chosen.
also_scored: [steps-50, steps-200, steps-600, bpe]

# Each asks why the proxy misses a few pairs, and is trained on those only. None may become size=proxy.
suspects:
  large: [depth=24, width=48, heads=3, steps=4000]
  unit-embeddings: [embedding_std=1]
  no-decay: [weight_decay=0]
  slow-gains: [norm_lr_scale=0.04]
missed: [Sandwich-LN, LayerNorm Scaling]
