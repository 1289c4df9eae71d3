"""Time the planning of a grid at the limit of 10,000 runs: its settings, then each run's folder. Nothing is trained."""

import sys
import tempfile
import time

from normlab.sweeps.grid import expand
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.jobs import in_group, sweep_name
from normlab.sweeps.progress import SweepProgress
from normlab.sweeps.run import differing_settings

GRID = ["norm=layernorm,rmsnorm,groupnorm,dyt", "placement=pre,post,deep,sandwich,subln", "depth=range(1,11)"]
GRID += ["lr=1e-4,3e-4,1e-3,3e-3,1e-2", "seed=range(10)"]

with tempfile.TemporaryDirectory() as out:
    began = time.process_time()
    configs = expand([*GRID, f"out={out}", *sys.argv[1:]]).configs
    composed = time.process_time()
    queue = JobQueue(in_group(configs, sweep_name(configs)), SweepProgress(differing_settings(configs)))
    print(
        f"{len(queue.waiting):,} runs: {composed - began:.1f} s of CPU time for the settings, "
        f"{time.process_time() - composed:.1f} s for the folders."
    )
