defaults:
  - _self_
  - size: tiny
  - recipe: stable
  - model: normlab
  - norm: layernorm
  - placement: pre
  - shortcut: identity
  - attention: standard
  - ffn: dense
  - schedule: cosine
  - optimizer: adamw
  - parametrization: standard
  - statistic: none
  - data: builtin
  - tokenizer: byte

# The recipe overrides these defaults. A value of auto follows the size of the model: see docs/configuration.md.

# Model. The size preset adds width, heads, dropout, seq_len, batch_size, steps, rope_base and mask_rate.
depth: 6
ffn_mult: 4
match: none             # parameters or flops: sets ffn_mult so that the model has as many as its baseline
activation: relu        # relu, relu2, gelu, gelu_tanh, swiglu, sigmoid
bias: true
head_bias: true
positions: rope         # rope, learned, sinusoidal
init: xavier            # xavier, depth_scaled, normal, gpt2, t_fixup, ds_init
init_std: auto          # of the blocks' matrices and the head, with init=normal or gpt2
embedding_std: 1.0
tie_embeddings: false   # the head and the embeddings share one matrix
logit_soft_cap: 0       # c in c * tanh(logits / c); 0 is off

# Objective
objective: mlm          # mlm, clm
masking: mask           # mask replaces every target with the mask token; bert uses the 80/10/10 rule
z_loss: 0

# Optimisation
seed: 0
tokens: null            # a training budget, such as 2.5e9, which sets steps
lr: 1e-3                # the peak rate; other optimisers than AdamW scale this default
warmup: 0.1             # a number of steps; a value below 1 is a fraction of the run
clip: 1.0               # the largest global gradient norm; 0 is off
weight_decay: 0.01
block_lr_scale: 1.0     # the blocks' rate, relative to lr
embedding_lr_scale: 1.0
head_lr_scale: 1.0
norm_lr_scale: 1.0      # the norms' rate, relative to lr; inside the blocks, block_lr_scale applies too
independent_decay: false  # true: weight decay follows the schedule, but is not multiplied by lr
qk_clip: 0              # the largest attention logit allowed; 0 is off
spike_guard: none       # none, skip, zclip
skip_batches: []        # the steps whose batches are left out, such as [41,42]
beta1: 0.9
beta2: 0.98
adam_eps: 1e-8

# Arithmetic
precision: fp32         # fp32, tf32, bf16, fp16
compile: false
kernels: true           # fused C kernels on a CPU; false uses PyTorch alone
accumulate: 1           # micro-batches per step
recompute: false        # activation checkpointing

# Measuring and judging
probe:
  every: 1              # steps between per-layer records; 0 is off
  detail_every: 50      # steps between records of the expensive statistics
  tokens: auto          # validation tokens for the model update, the logit lens and layer drop
  drop_layers: 48       # how many layers, at most, are dropped one at a time after training
eval:
  every: 100
  tokens: auto          # the most validation tokens that one evaluation reads
judge: {}               # thresholds, such as judge.margin
stop_dead: false        # true ends a run early once it clearly cannot learn

# Where and how the run executes
device: auto            # auto, cpu, cuda, mps
jobs: auto              # how many runs of a sweep train at once
threads: auto           # CPU threads per run
parallel: ddp           # under torchrun: ddp copies the model to every rank, fsdp shards it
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
