"""The ranks of a user's run, of which some may have no probe, or one that has failed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from normlab.errors import ConfigError
from normlab.probe.ranks import Ranks
from normlab.probe.tensors import Columns, is_distributed


def is_sharded(model: nn.Module) -> bool:
    if any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules()):
        raise ConfigError("Probe does not support FullyShardedDataParallel. Use FSDP2 (fully_shard).")
    # Between an evaluation and the next backward pass FSDP2 may hold its parameters whole.
    return any(map(is_distributed, model.parameters())) or any(map(_is_fsdp, model.modules()))


def splits_only_batches(model: nn.Module) -> bool:
    """Whether each rank sees whole activations of its own batch, which tensor parallelism does not give."""
    parameters: list[Any] = [p for p in model.parameters() if is_distributed(p)]
    return not parameters or (
        any(map(_is_fsdp, model.modules()))
        and all(placement.is_replicate() for p in parameters for placement in p.placements[:-1])
    )


def _is_fsdp(module: nn.Module) -> bool:
    return hasattr(module, "set_requires_gradient_sync")


class ProbedRanks(Ranks):
    """With `together`, the ranks exchange their numbers. Otherwise the first records what it sees itself."""

    def __init__(self, model: nn.Module, together: bool) -> None:
        active = dist.is_available() and dist.is_initialized()
        self.rank, self.world = (dist.get_rank(), dist.get_world_size()) if active else (0, 1)
        sharded = is_sharded(model)
        super().__init__(torch.device("cpu"), self.world if together or sharded else 1, sharded)
        self._has_answered = False
        if self.together:
            names = hashlib.sha256(repr([name for name, _ in model.named_parameters()]).encode()).hexdigest()
            self._keys = [f"normlab/{names}/{rank}" for rank in range(self.world)]
            self._store = dist.distributed_c10d._get_default_store()
            self._store.set(self._keys[self.rank], "")

    @property
    def together(self) -> bool:
        return self.size > 1

    @property
    def can_join(self) -> bool:
        """A user's model may be sharded in any way."""
        return not self.sharded

    def confirm(self, device: torch.device) -> None:
        """After the first backward pass: give up the exchange if a rank has no probe, as it would never answer."""
        self.device = device
        if self.together:
            # The gradients' reduction is then complete, so every rank is past the making of its probe.
            torch.ones((), device=device).item()
            self.size = self.size if self._store.check(self._keys) else 1

    @contextmanager
    def exchange(self) -> Iterator[None]:
        """Around one `gather`. If this rank does not get that far, the others' raises instead of waiting."""
        self._has_answered = False
        try:
            yield
        finally:
            if self.together and not self._has_answered:
                self._lengths(0)

    def gather(self, vectors: Columns) -> Columns:
        if self.together and len(self._lengths(sum(map(len, vectors.values())))) > 1:
            raise RuntimeError("the probe failed on another rank")
        return super().gather(vectors)

    def _lengths(self, own: int) -> set[int]:
        self._has_answered = True
        return set(self._all(torch.tensor([own], device=self.device)).flatten().tolist())
