# The set-up of 2017, which is that of config.yaml: AdamW, Xavier's init and one rate for all parameters.
# Nothing in it follows the size of the model.
init_std: 0.02
eval.tokens: 16384
auto:
  heads: 2
  rope_base: 10
  mask_rate: 0.25
