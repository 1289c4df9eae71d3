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

# The recipe overrides these defaults. scripts/manual.py copies each comment into the manual.

# Model
depth: 6                  # blocks, also called layers; each has an attention and an FFN
ffn_mult: 4               # the FFN's hidden width over `width`; SwiGLU has two input matrices of it
match: none               # parameters or flops: sets `ffn_mult` so that the model has as many as its baseline
activation: relu          # relu, relu2, gelu, gelu_tanh (GPT-2's), swiglu or sigmoid
bias: true                # biases in the linear layers, from 0
head_bias: true           # a bias in the head too
positions: rope           # rope, learned or sinusoidal; a tiny masked model needs far more steps without RoPE
init: xavier              # xavier, normal, or one that shrinks with depth: depth_scaled, gpt2, t_fixup, ds_init
init_std: auto            # of the blocks' matrices and the head, under normal and gpt2
embedding_std: 1.0        # of the token and learned position embeddings
tie_embeddings: false     # the head and the embeddings share one matrix
logit_soft_cap: 0         # c in c tanh(logits / c); 0 is off

# Objective and training
objective: mlm            # mlm predicts masked tokens, clm the next one
masking: mask             # mask hides every target; bert hides 80%, randomises 10% and keeps 10%
z_loss: 0                 # the weight of (ln Z)², which the recorded loss leaves out
seed: 0                   # fixes the initial weights, batches, masks and dropout
tokens: null              # a budget such as 2.5e9, in place of `steps`
lr: 1e-3                  # the peak rate; one that you give is used as it is
warmup: 0.1               # steps of linear warm-up; below 1, a share of `steps`
clip: 1.0                 # the largest global gradient norm; 0 is off
weight_decay: 0.01        # of matrices only, and times the rate, as in PyTorch
block_lr_scale: 1.0       # the factor on `lr` inside the blocks
embedding_lr_scale: 1.0   # the same for the embeddings; 0 freezes them
head_lr_scale: 1.0        # for the head
norm_lr_scale: 1.0        # for every norm; inside the blocks both factors apply
independent_decay: false  # decay that follows the schedule, but not the peak rate
qk_clip: 0                # the largest attention logit allowed; 0 is off
spike_guard: none         # none, skip or zclip
skip_batches: []          # the steps whose batches are left out, such as [41,42]
beta1: 0.9                # Adam's, also beside Muon
beta2: 0.98               # likewise
adam_eps: 1e-8            # likewise

# Arithmetic
precision: fp32           # tf32 allows NVIDIA's 10-bit products; bf16 and fp16 autocast, keeping weights and stream in fp32
compile: false            # torch.compile for the blocks; it is meant for GPUs, and needs a compiler
kernels: true             # fused C kernels on a CPU in fp32
accumulate: 1             # micro-batches in a step
recompute: false          # activation checkpointing, block by block

# Measuring
probe:
  every: 1                # steps between records of the cheap per-layer columns; 0 turns all per-layer columns off
  detail_every: 50        # steps between records of the details; steps 1, 5, 10, 20 and the last have them too
  tokens: auto            # validation tokens for the model update, the logit lens and layer drop; auto holds at least 1,024 targets
  drop_layers: 48         # how many evenly spaced layers are dropped at most; a short run drops fewer
eval:
  every: 100              # steps between evaluations; the last step has one too
  tokens: auto            # the most validation tokens that one evaluation reads
judge: {}
stop_dead: false          # end a run once it clearly cannot learn

# Execution
device: auto              # auto takes cuda, then mps from width 256 on, then cpu
jobs: auto                # how many runs of a sweep train at once
threads: auto             # CPU threads of a run
parallel: ddp             # under torchrun, ddp copies the model to every rank and fsdp shards it
out: results/runs         # the folder that holds the runs
logger: tensorboard       # tensorboard, wandb, all or none
wandb:
  project: normlab        # or $WANDB_PROJECT
  entity: null            # or $WANDB_ENTITY
  group: null             # in a sweep, the name of its page
checkpoint:
  every: 100              # steps between checkpoints; 0 saves only at the end and when interrupted
  keep: 3                 # how many of the newest are kept
fresh: false              # start over, and move the old run to OUT/.replaced/
resume: null              # a run's folder, to continue or branch from
resume_step: null         # the step after which a branch starts
experiment: null          # an experiment file
