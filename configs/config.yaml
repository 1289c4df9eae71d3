defaults:
  - _self_
  - size: tiny
  - recipe: classic
  - norm: layernorm
  - placement: pre
  - shortcut: identity
  - attention: standard
  - schedule: cosine
  - optimizer: adamw
  - parametrization: standard
  - data: builtin
  - tokenizer: byte

# Model. The size preset adds width, heads, dropout, seq_len, batch_size, steps, rope_base and mask_rate.
depth: 6
ffn_mult: 4
activation: relu        # relu, relu2, gelu, swiglu, sigmoid
bias: true
positions: rope         # rope, learned, sinusoidal
init: xavier            # xavier, normal, gpt2, t_fixup, ds_init
init_std: 0.02          # of the blocks' matrices and the head, with init=normal or gpt2
embedding_std: 1.0
tie_embeddings: false   # the head and the embeddings share one matrix
logit_soft_cap: 0       # c in c * tanh(logits / c); 0 is off

# Objective
objective: mlm          # mlm, clm
masking: mask           # mask: every target shows the mask token; bert: 80/10/10
z_loss: 0

# Optimisation
seed: 0
lr: 1e-3                # AdamW's; another optimiser scales this default
warmup: 0.1             # steps, or below 1 a fraction of steps
clip: 1.0               # 0 is off
weight_decay: 0.01
block_lr_scale: 1.0     # the blocks' rate, relative to lr
embedding_lr_scale: 1.0
head_lr_scale: 1.0
norm_lr_scale: 1.0      # in the blocks, times block_lr_scale
independent_decay: false  # true: the decay follows the schedule, but not the peak rate
qk_clip: 0              # the largest attention logit allowed; 0 is off
spike_guard: none       # none, skip, zclip
beta1: 0.9
beta2: 0.98
adam_eps: 1e-8

# Arithmetic
precision: fp32         # fp32, bf16, fp16
compile: false
accumulate: 1           # micro-batches per step
recompute: false        # activation checkpointing

# Measuring and judging
probe:
  every: 1              # steps between per-layer records; 0 is off
  detail_every: 50      # steps between the statistics that need a pass of their own
  tokens: auto          # validation text for the model update, the logit lens and layer drop
  drop_layers: 48       # layers dropped in turn at the end, at most
eval:
  every: 100
  tokens: 16384         # of validation text, at most
judge: {}               # thresholds, such as judge.margin
stop_dead: false

# Where and how the run executes
device: auto            # auto, cpu, cuda, mps
jobs: auto              # runs of a sweep at once
threads: auto           # CPU threads a run
out: results/runs
logger: tensorboard     # tensorboard, wandb, all, none
wandb:
  project: normlab
  entity: null
  group: null
checkpoint:
  every: 100            # 0 saves only at the end and when interrupted
  keep: 3
fresh: false
resume: null
resume_step: null
experiment: null
