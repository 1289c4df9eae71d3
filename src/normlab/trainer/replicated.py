"""All that a step must know about where the model lies. Here every rank has the whole of it; see also sharded.py."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from normlab.config import Config
from normlab.model.layout import Layout
from normlab.optim.buffers import State
from normlab.optim.optimizer import Optimizer
from normlab.optim.shards import Shard
from normlab.trainer import machine
from normlab.trainer.world import World


class Replicated:
    """One process, or DDP. Takes a model that is on the CPU, moves it to the device and gives it its optimiser."""

    def __init__(self, layout: Layout, config: Config, world: World) -> None:
        self.model, self.config, self.world = layout.model, config, world
        self._shards: dict[nn.Parameter, Shard] = {}
        if world.size > 1 and layout.stages is not None:
            layout.stages.batch.sum_over_ranks = world.sum_in_graph
        self.layout = layout.after(lambda: self._place(layout))
        self.optimizer = Optimizer(self.layout, config, self._shards)
        self.forward = self._wrap()

    def _place(self, layout: Layout) -> None:
        self.model.to(self.world.device)

    def _wrap(self) -> nn.Module:
        if self.world.size == 1:
            return self.model
        # Norms keep their buffers equal through sum_over_ranks.
        # PyTorch 2.13 renamed the option.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        return DistributedDataParallel(
            self.model, find_unused_parameters=self.layout.may_skip_parameters, **options
        )

    def loss_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.world.device.type, enabled=self.config.precision == "fp16")

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Around one micro-batch's forward and backward."""
        waits = isinstance(self.forward, DistributedDataParallel) and not last
        return self.forward.no_sync() if waits else nullcontext()  # type: ignore[operator]

    def sum_gradients(self) -> None:
        """After the last backward. The optimiser's gradients are then the sum over the ranks."""
        self.optimizer.gather()
        if self.world.size > 1:
            # DDP and FSDP2 average over the ranks. On the loss, this factor could overflow fp16.
            torch._foreach_mul_(self.optimizer.gradients, self.world.size)

    def measuring(self) -> AbstractContextManager[Any]:
        """Around passes outside the training step, which may call the model's parts one by one."""
        return machine.measuring(self.config, self.world.device)

    def changing(self, block: nn.Module) -> AbstractContextManager[Any]:
        """Inside, the block's weights are whole, and changes to them last."""
        return nullcontext()

    def project(self) -> None:
        self.layout.project_whole()

    def state(self) -> State:
        """For a checkpoint. The tensors are views of the live ones."""
        with self.optimizer.evaluating():
            weights = self.model.state_dict()
            if self.optimizer.has_modes:
                weights = tree_map_only(torch.Tensor, torch.clone, weights)
        return {"model": weights, "optimizer": self.optimizer.state()}

    def save_shards(self, path: Path | None, state: State) -> State:
        """Writes what only this rank has, and returns what is left for the file. The first rank knows its path."""
        return state

    def own_part(self, state: State) -> State:
        """What the model and the optimiser of this rank take from a checkpoint."""
        return state
