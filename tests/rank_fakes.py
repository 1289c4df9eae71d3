"""What a rank's process can be made to believe, over gloo, before its command starts."""

import gc
import json
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

from normlab.model.block import Block
from normlab.model.placements.ngpt import NGPT
from normlab.probe.inside import InsidePass
from normlab.trainer import loop, machine, rank_failure
from normlab.trainer.step import Stepper
from normlab.trainer.world import World, open_group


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


def _before_each_step(action):
    step = Stepper.__call__

    def after_the_action(self, number, batch):
        action(self, number)
        return step(self, number, batch)

    Stepper.__call__ = after_the_action


def killed_in(last):
    def kill(stepper, number):
        if (number, stepper.world.rank) == (last, stepper.world.size - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    _before_each_step(kill)


def sharding_alone(device, killed):
    open_group(torch.device(device), store=dist.HashStore(), rank=0, world_size=1)
    World.shards = lambda *_: True
    killed_in(killed)


def counting_memory():
    """Writes the bytes of all tensors that are alive between two steps, and how many blocks were whole at once."""
    counted, forward, blocks = {"whole blocks": 0}, Block.forward, []

    def watched(self, *inputs):
        whole = sum(type(block.ffn.up.weight) is torch.nn.Parameter for block in blocks)
        counted["whole blocks"] = max(counted["whole blocks"], whole)
        Path(f"memory-{os.environ['RANK']}.json").write_text(json.dumps(counted))
        return forward(self, *inputs)

    def count(stepper, number):
        blocks[:] = stepper.model.blocks
        tensors = [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]
        storages = [tensor.untyped_storage() for tensor in tensors if not tensor.is_meta]
        counted["bytes"] = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    Block.forward = watched
    _before_each_step(count)


def failing_inside_a_block():
    InsidePass._on_attend = lambda *_: 1 / 0


def projecting_a_list():
    project = NGPT.project
    NGPT.project = lambda self, weights: project(self, [(role, matrix[:]) for role, matrix in weights])


def without_a_compiler():
    machine.COMPILE_BACKEND = "aot_eager"


def overflowing_on_rank_1():
    def overflow(stepper, number):
        if number == 1:
            stepper.scaler._init_scale = 1024.0
        stepper.optimizer.__dict__.pop("gather", None)
        if (number, stepper.world.rank) == (2, 1):
            stepper.optimizer.gather = lambda: stepper.model.head.weight.grad.to_local().fill_(torch.inf)

    _before_each_step(overflow)
