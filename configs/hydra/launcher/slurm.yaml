# One Slurm job per run, requeued from its checkpoint when pre-empted or out of time.
#   normlab train -m placement=pre,post depth=12,48 hydra/launcher=slurm hydra.launcher.partition=NAME
defaults:
  - submitit_slurm

gpus_per_node: 1        # null on a CPU partition
cpus_per_task: 4        # also the threads of a run, unless threads= is given
mem_gb: 16
timeout_min: 240
signal_delay_s: 120     # time to finish the step and save
max_num_timeout: 20     # pre-emptions do not count towards this
array_parallelism: 64
additional_parameters:
  requeue: true
