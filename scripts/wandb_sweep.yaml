# From the repository's root:
#   wandb sweep scripts/wandb_sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
program: train.py
method: random
run_cap: 30
metric:
  name: val_loss
  goal: minimize
# Keys are those of the command line. Keep them flat, and give no nulls.
parameters:
  placement:
    values: [pre, post, deep]
  depth:
    values: [12, 48]
  lr:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.03
# Hydra reads key=value, not W&B's default --key=value.
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - logger=wandb
  - ${args_no_hyphens}
