"""What a rank's process can be made to believe, over gloo, before its command starts."""

import os
import signal
import time

import torch.distributed as dist

from normlab.train import loop, rank_failure
from normlab.train.step import Stepper


def named_nccl():
    dist.get_backend = lambda: "nccl"


def like_nccl():
    """A rank cannot leave while another waits for it, and the one that waits notices nothing."""
    named_nccl()
    rank_failure._PATIENCE_S = 0.3
    step = Stepper.__call__

    def hang(*_):
        time.sleep(600)

    def waiting(self, number, batch):
        if number == 15:
            dist.destroy_process_group = hang
        return hang() if number == 15 and self.world.rank == 0 else step(self, number, batch)

    Stepper.__call__ = waiting


def slow_steps():
    """Every step outlasts the time between flushes, and the second rank is signalled in step 2."""
    loop._FLUSH_AFTER_S = 1e-9
    step = Stepper.__call__

    def signalled(self, number, batch):
        if (number, self.world.rank) == (2, 1):
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number, batch)

    Stepper.__call__ = signalled
