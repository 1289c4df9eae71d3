# Differences in loss that were published for models of 60M parameters or more: the new method minus the old, in nats,
# one figure for each model size or table. A perplexity counts as its logarithm, so a figure over 4 is a run that diverged.
# A source is an arXiv number, unless it is named.
#
# The figures were collected by a language model, mostly from other people's copies of the papers or their notes on them.
# Those under `confirmed` were read a second time, in a copy of the paper's table. The others were not.
#
# `winner` and `firm` are model-labelled. The winner follows the median of all reports, some of which give no figure;
# under 0.01 nats it is a tie. A firm pair has at least two independent sources that agree.
#
# `new` and `old` are settings on top of recipe=llama, which is Pre-LN. `old` is that baseline unless it is given.

choosing:
  ReZero:
    new: [placement=rezero]
    winner: old
    confirmed: {"2102.11972": [0.101]}
    unconfirmed: {"2102.11972": [0.641]}
  Post-LN:
    new: [placement=post]
    winner: old
    firm: true
    confirmed:
      "2412.13795": [0.0117, 0.0063, 4.1633, 4.3266]
      "2502.05795": [4.2468, 4.4032]
      "2603.05369": [0.0115, 0.0303, 0.1186]
    unconfirmed: {"2503.04598": [0.0064]}
  LayerScale:
    new: [placement=layerscale]
    winner: old
    confirmed: {"2502.05795": [0.0439, 0.0675]}
  DeepNorm:
    new: [placement=deep]
    winner: old
    confirmed:
      "2412.13795": [0.0029, 0.0145, 0.038, 4.3262]
      "2502.05795": [4.2426, 4.4163]
      "2603.05369": [-0.0068, 0.0016, 0.0]
  GPAS:
    new: [placement=gpas]
    winner: new
    unconfirmed: {"2506.22049": [-0.0178, -0.0136, -0.0093, -0.0465, -0.0257]}
  Sandwich-LN:
    new: [placement=sandwich]
    winner: new
    confirmed: {"2502.05795": [-0.0083], "2603.05369": [-0.0082, -0.0321, -0.0156]}
    unconfirmed: {"2502.02732": [-0.09, -0.11, -0.09], "2505.06708": [-0.0019]}
  DenseFormer:
    new: [placement=denseformer]
    winner: new
    firm: true
    unconfirmed:
      "2402.02622": [-0.0423, -0.0401]
      "2410.17897": [-0.0328]
      "2603.15031": [0.001]
      the MUDDFormer paper: [-0.0208]
  ProRes:
    new: [placement=prores]
    winner: new
    confirmed: {"2603.05369": [-0.0255, -0.0515, -0.0456]}
  LayerNorm Scaling:
    new: [placement=lnscale]
    winner: new
    confirmed: {"2502.05795": [-0.037, -0.0743, -0.0731, -0.0801], "2603.05369": [-0.0151, -0.0515, -0.0385]}
  nGPT:
    new: [placement=ngpt]
    winner: new
    unconfirmed: {"2410.01131": [-0.11]}   # read off a plot

scoring:
  Admin:
    new: [placement=admin]
    winner: old
    confirmed: {"2502.05795": [0.0432]}
  ResiDual:
    new: [placement=resi_dual]
    winner: old
    confirmed: {"2409.19606": [0.014]}
  SpanNorm:
    new: [placement=spannorm]
    winner: tie
    unconfirmed: {"2602.08064": [0.0018]}
  HybridNorm:
    new: [placement=hybridnorm]
    winner: tie   # its authors find a gain, and the one other source finds none
    unconfirmed: {"2503.04598": [-0.0149, -0.0106], "2602.08064": [0.0064]}
  SiameseNorm:
    new: [placement=siamesenorm]   # the paper's variant for images; its language models differ a little
    winner: new
    unconfirmed: {"2602.08064": [-0.0386, -0.0786, -0.0936, -0.1003, -0.1201]}
  Hyper-Connections:
    new: [placement=hyper]
    winner: new
    firm: true
    confirmed: {"2409.19606": [-0.03]}
    unconfirmed: {"2409.19606": [-0.022]}
  mHC:
    new: [placement=mhc]
    winner: new
    firm: true
    confirmed: {"2603.15031": [-0.025, -0.026, -0.022, -0.019, -0.025]}
    unconfirmed: {"2512.24880": [-0.021], the Qwen3.8-Next report: [-0.023]}
  SwiGLU against ReLU:
    old: [activation=relu, ffn_mult=6]   # as many parameters
    winner: new
    unconfirmed: {"2102.11972": [-0.049, -0.059], "2002.05202": [-0.041]}
  RMSNorm against LayerNorm:
    old: [norm=layernorm]
    winner: new
    confirmed: {"2102.11972": [-0.017]}
    unconfirmed: {"2102.11972": [-0.009]}
  QK-norm:
    new: [attention.qk_norm=true]
    winner: new
    unconfirmed: {"2503.04598": [-0.0039], "2410.16682": [-0.0318]}
  Muon against AdamW:
    new: [optimizer=muon]
    winner: new
    firm: true
    unconfirmed:
      "2509.02046": [-0.065, -0.022, -0.04, -0.011, -0.037, -0.013]
      the records of modded-nanogpt: [-0.0646]
  Cosine against inverse square root:
    old: [schedule=noam]
    winner: new
    confirmed: {"2309.02373": [-0.087, -0.002]}   # in the README of its repository
