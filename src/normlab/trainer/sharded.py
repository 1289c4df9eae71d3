"""parallel=fsdp: a rank holds some rows of each matrix, and FSDP2 makes a block whole only while it runs.

Vectors stay whole on every rank. They are a small share of the model, and a method can then use its own outside
the forward pass, share them between layers and give them any shape, none of which FSDP2 allows.
"""

import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.tensor import DTensor, debug
from torch.distributed.tensor import Shard as ByRows
from torch.utils._pytree import tree_map, tree_map_only

from normlab.config import Config
from normlab.errors import Refused
from normlab.model.layout import Layout, Matrix
from normlab.model.passes import Traceless
from normlab.optim.buffers import State
from normlab.optim.shards import Shard, rows_of, sharded_form
from normlab.probe.ranks import Ranks
from normlab.trainer import machine, sharded_checkpoints
from normlab.trainer.replicated import Replicated

# A block may pass on states that it was given. That is safe, as nothing changes a stream in place.
_HARMLESS = "FSDP2-wrapped module .* returned a view tensor"


def check(config: Config) -> None:
    """What can be refused before the model is built."""
    if not hasattr(FSDPModule, "reset_iter_state"):
        raise Refused(
            f"parallel=fsdp needs a newer PyTorch than {torch.__version__}. It is tested with 2.13."
        )
    sharded_form(config)


class Sharded(Replicated):
    def _place(self, layout: Layout) -> None:
        self._whole, world = _kept_whole(layout), self.world
        if sharded_form(self.config) and any(layout.roles[p].matrices for p in self._whole):
            raise Refused(
                f"parallel=fsdp leaves this model's stacked experts whole, and optimizer={self.config.optimizer.name} "
                "cannot mix those with shards. Use parallel=ddp, or optimizer=adamw."
            )
        self._fully_shard(layout)
        for p in self.model.parameters():
            if isinstance(p, DTensor):
                held = nn.Parameter(p.to_local().detach(), p.requires_grad)
                self._shards[p] = Shard(held, rows_of(world.rank, world.size, p.shape[0]), world)

    def _fully_shard(self, layout: Layout) -> None:
        """FSDP2 moves one block at a time to the device, keeps this rank's rows and drops the rest."""
        model, device, whole = self.model, self.world.device, set(self._whole)
        warnings.filterwarnings("ignore", _HARMLESS)
        self._mesh = DeviceMesh.from_group(cast(dist.ProcessGroup, dist.group.WORLD), device.type)
        # PyTorch's cache would keep the group's connections open, and the other ranks waiting for one that raised.
        weakref.finalize(self, debug._clear_sharding_prop_cache)
        for parameter in whole:
            parameter.data = parameter.detach().to(device)
        for block in layout.blocks:
            self._shard(block.module, whole)
            if layout.stages is not None:
                register_fsdp_forward_method(block.module, "without_branches")
        self._root = self._shard(model, whole)
        # FSDP2 takes the first module that runs for the root, and the probes begin with a block.
        with machine.measuring(self.config, device), Traceless(model)():
            layout.call(model, torch.zeros(2, 2, dtype=torch.long, device=device), None)
        self._root.reset_iter_state()

    def _shard(self, module: nn.Module, whole: set[nn.Parameter]) -> FSDPModule:
        replaced = [p for p in module.parameters() if p not in whole and not isinstance(p, DTensor)]
        sharded = fully_shard(module, mesh=self._mesh, ignored_params=whole.intersection(module.parameters()))
        # The layout from before the sharding would keep their memory.
        for parameter in replaced:
            parameter.data = parameter.new_empty(0)
        return sharded

    def _wrap(self) -> nn.Module:
        """FSDP2 adds to a gradient that is there, so it adds straight into the optimiser's."""
        self.optimizer.gather()
        for parameter, shard in self._shards.items():
            if shard.held.grad is not None:
                parameter.grad = self._distributed(shard.held.grad, parameter.shape)
        return self.model

    def _distributed(self, held: Tensor, shape: torch.Size) -> DTensor:
        """The matrix of which each rank passes its rows. It shares their memory."""
        return DTensor.from_local(held, self._mesh, [ByRows(0)], shape=shape, stride=(shape[1], 1))

    def loss_scaler(self) -> torch.amp.GradScaler:
        """An overflow in one rank's rows lowers the scale of all."""
        device, fp16 = self.world.device.type, self.config.precision == "fp16"
        return ShardedGradScaler(device, enabled=fp16, process_group=dist.group.WORLD)

    def sum_gradients(self) -> None:
        super().sum_gradients()
        if gradients := [p.grad for p in self._whole if p.grad is not None]:
            total = self.world.sum(torch.cat([g.flatten() for g in gradients]) / self.world.size)
            parts = total.split([g.numel() for g in gradients])
            torch._foreach_copy_(
                gradients, [part.view_as(g) for part, g in zip(parts, gradients, strict=True)]
            )

    @contextmanager
    def measuring(self) -> Iterator[None]:
        with super().measuring():
            self._root.unshard()
            try:
                yield
            finally:
                # A diagnostic that raised has left its block whole, and that copy would miss the next update.
                self._root.reset_iter_state()

    @contextmanager
    def changing(self, block: nn.Module) -> Iterator[None]:
        shards = [self._shards.get(p) for p in block.parameters()]
        cast(FSDPModule, block).unshard()
        yield
        for shard, whole in zip(shards, block.parameters(), strict=True):
            if shard is not None:
                shard.held.detach().copy_(whole.detach()[shard.rows])
        cast(FSDPModule, block).reshard()

    @torch.no_grad()
    def project(self) -> None:
        """Each matrix is gathered when the placement asks for it, and stored when the placement lets go of it."""
        stores, ranks = [], Ranks(self.world.device, self.world.size, True)

        def lent(matrix: Matrix) -> tuple[str, Tensor]:
            shard = self._shards[matrix.parameter]
            held = matrix.cut(shard.held.detach(), shard.rows.start)
            whole, start = ranks.whole(matrix, held), max(0, shard.rows.start - matrix.start)
            alias = whole.detach()
            stores.append(weakref.finalize(alias, held.copy_, whole[start : start + len(held)]))
            return matrix.role, alias

        self.layout.project(map(lent, self.layout.matrices))
        for store in stores:
            store()

    def state(self) -> State:
        state = super().state()
        for name, own in state["optimizer"].items():
            if isinstance(whole := state["model"].get(name), DTensor):
                shape = whole.to_local().shape
                state["optimizer"][name] = {
                    key: self._distributed(value, whole.shape)
                    if getattr(value, "shape", 0) == shape
                    else value
                    for key, value in own.items()
                }
        return state

    def save_shards(self, path: Path | None, state: State) -> State:
        return sharded_checkpoints.write(cast(Path, self.world.from_leader(path)), state, self.world)

    def own_part(self, state: State) -> State:
        world, live = self.world, self.model.state_dict()

        def own(name: str, saved: Any) -> Any:
            if not isinstance(saved, Tensor) or isinstance(saved, DTensor):
                return saved
            # Copies, since the saved tensors may be mapped from a file that is pruned later.
            if not (isinstance(live.get(name), DTensor) and saved.ndim == 2):
                return torch.empty_like(saved, device="cpu") if saved.is_meta else saved.clone()
            rows = saved[rows_of(world.rank, world.size, len(saved))]
            held = torch.empty_like(rows, device=world.device)
            return self._distributed(held if saved.is_meta else held.copy_(rows), saved.shape)

        mine = {
            "model": {name: own(name, saved) for name, saved in state["model"].items()},
            "optimizer": {name: tree_map(partial(own, name), s) for name, s in state["optimizer"].items()},
        }
        if "shards" in state:
            sharded_checkpoints.read(state, into=mine)
        return state | mine | {"optimizer": tree_map_only(DTensor, DTensor.to_local, mine["optimizer"])}


def _kept_whole(layout: Layout) -> list[nn.Parameter]:
    """All but the embeddings, the head, and the matrices that belong to one block and to no norm."""
    blocks = {block.module for block in layout.blocks}

    def outside(module: nn.Module) -> Iterator[nn.Parameter]:
        yield from module.parameters(recurse=False)
        for child in set(module.children()) - blocks:
            yield from outside(child)

    users = Counter([*(p for block in blocks for p in block.parameters()), *outside(layout.model)])
    if any(role.matrices and users[p] > 1 for p, role in layout.roles.items()):
        raise Refused(
            "parallel=fsdp cannot shard a linear layer that several blocks share. Use parallel=ddp."
        )
    sharded = {matrix.parameter for matrix in layout.outer_matrices} | {
        p
        for p, role in layout.roles.items()
        if role.in_block and role.kind != "norm" and p.ndim == 2 and users[p] == 1
    }
    return [p for p in layout.model.parameters() if p not in sharded]
