_target_: normlab.model.placements.ngpt.NGPT
alpha: 0.05        # the initial step size towards each branch's output
logit_scale: null  # the initial value of s_z, which bounds the logits; null is sqrt(1024 / width), at least 1
about:
  label: nGPT
  formula: unit(h + |a| * (unit(F(h)) - h)), with weights of unit length and learned scales
  origin: Loshchilov et al. 2024, arXiv:2410.01131
  ignores: [norm, shortcut]
  prescribes:
    activation: swiglu
    bias: false
    dropout: 0
    warmup: 0
    weight_decay: 0
    beta2: 0.95
  inert:
    init: scales its weights to unit length
    init_std: scales its weights to unit length
    embedding_std: scales its embeddings to unit length
  refuses:
    attention.qk_norm=true: it already scales queries and keys to unit length.
    qk_clip!=0: it scales queries and keys to unit length, which undoes the clip.
    parametrization!=standard: it scales its weights and branches to unit length, which undoes the multipliers.
    tie_embeddings=true: it scales the shared matrix to unit length, so the factor on the embeddings has no meaning.
  limits:
    alpha: {above: 0}
    logit_scale: {above: 0}
