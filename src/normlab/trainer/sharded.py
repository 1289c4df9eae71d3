"""parallel=fsdp: a rank holds some rows of each matrix, and FSDP2 makes a block whole only while it runs.

Vectors stay whole on every rank. They are a small share of the model, and a method can then use its own outside
the forward pass, share them between layers and give them any shape, none of which FSDP2 allows.
"""

import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from normlab.model.block import Block
from normlab.model.encoder import Encoder
from normlab.model.init import Linear
from normlab.model.roles import in_norms
from normlab.optim.buffers import State
from normlab.optim.shards import Shard, rows_of, sharded_form
from normlab.probe.passes import Traceless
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


@dataclass(frozen=True)
class _Matrix:
    """One of `Encoder.matrices`. It may be only some rows of a parameter, as the queries are."""

    role: str
    shape: torch.Size
    shard: Shard
    first_row: int

    def held(self) -> Tensor:
        start = self.first_row - self.shard.rows.start
        return self.shard.held.detach()[max(0, start) : max(0, start + self.shape[0])]

    def held_in(self, whole: Tensor) -> Tensor:
        rows = self.shard.rows
        return whole[max(0, rows.start - self.first_row) : max(0, rows.stop - self.first_row)]

    def gathered(self) -> Tensor:
        """As a sum with zeros, which is exact and does not mind that some ranks have no part of it."""
        whole = self.shard.held.new_zeros(self.shape)
        self.held_in(whole).copy_(self.held())
        dist.all_reduce(whole)
        return whole


class Sharded(Replicated):
    def _place(self) -> None:
        model, world = self.model, self.world
        self._whole = _kept_whole(model)
        whole = set(self._whole)
        names = {_memory(p): name for name, p in model.named_parameters() if p not in whole}
        places = [
            (role, matrix.shape, names[_memory(matrix)], int(matrix.storage_offset()) // matrix.shape[1])
            for role, matrix in model.matrices()
        ]
        self._fully_shard()
        for p in map(model.get_parameter, names.values()):
            held = nn.Parameter(cast(DTensor, p).to_local().detach(), p.requires_grad)
            self._shards[p] = Shard(held, rows_of(world.rank, world.size, p.shape[0]), world)
        self._matrices = [
            _Matrix(role, shape, self._shards[model.get_parameter(name)], first_row)
            for role, shape, name, first_row in places
        ]

    def _fully_shard(self) -> None:
        """FSDP2 moves one block at a time to the device, keeps this rank's rows and drops the rest."""
        model, device, whole = self.model, self.world.device, set(self._whole)
        warnings.filterwarnings("ignore", _HARMLESS)
        self._mesh = DeviceMesh.from_group(cast(dist.ProcessGroup, dist.group.WORLD), device.type)
        # PyTorch's cache would keep the group's connections open, and the other ranks waiting for one that raised.
        weakref.finalize(self, debug._clear_sharding_prop_cache)
        for parameter in whole:
            parameter.data = parameter.detach().to(device)
        for block in model.blocks:
            fully_shard(block, mesh=self._mesh, ignored_params=whole.intersection(block.parameters()))
            register_fsdp_forward_method(block, "without_branches")
        self._root = fully_shard(model, mesh=self._mesh, ignored_params=whole)
        # FSDP2 takes the first module that runs for the root, and the probes begin with a block.
        with machine.measuring(model.config, device), Traceless(model)():
            model(torch.zeros(2, 2, dtype=torch.long, device=device))
        self._root.reset_iter_state()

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
        device, fp16 = self.world.device.type, self.model.config.precision == "fp16"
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
    def changing(self, block: Block) -> Iterator[None]:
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
        stores = []

        def lent(matrix: _Matrix) -> tuple[str, Tensor]:
            whole = matrix.gathered()
            alias = whole.detach()
            stores.append(weakref.finalize(alias, matrix.held().copy_, matrix.held_in(whole)))
            return matrix.role, alias

        self.model.placement.project(map(lent, self._matrices))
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


def _kept_whole(model: Encoder) -> list[nn.Parameter]:
    """All but the embeddings, the head, and the matrices that belong to one block and to no norm."""
    users = Counter(p for part in (*model.blocks, model.placement) for p in part.parameters())
    if any(users[module.weight] > 1 for module in model.blocks.modules() if isinstance(module, Linear)):
        raise Refused(
            "parallel=fsdp cannot shard a linear layer that several blocks share. Use parallel=ddp."
        )
    matrices = {p for p in model.blocks.parameters() if p.ndim == 2 and users[p] == 1} - in_norms(model)
    outside = {model.embedding.weight, model.positions, model.head.weight}
    return [p for p in model.parameters() if p not in matrices and p not in outside]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
