"""Combine what the ranks of a distributed run have measured."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from normlab.model.layout import Matrix
from normlab.probe.norms import scaled_norm
from normlab.probe.tensors import Columns, is_distributed, shard_offset


@dataclass
class Ranks:
    """`size` processes that all make the same calls. Where `sharded`, each holds a part of the weights."""

    device: torch.device
    size: int = 1
    sharded: bool = False

    def gather(self, vectors: Columns) -> Columns:
        """Each vector as [ranks, entries]."""
        if self.size == 1:
            return {name: values[None] for name, values in vectors.items()}
        table = self._all(torch.cat(list(vectors.values())))
        return dict(zip(vectors, table.split(list(map(len, vectors.values())), dim=1), strict=True))

    def share(self, parameter: Any) -> float:
        """The part of a sum over all ranks that counts each of the parameter's entries once."""
        shards = 1
        if is_distributed(parameter):
            for dim, placement in enumerate(parameter.placements):
                shards *= 1 if placement.is_replicate() else parameter.device_mesh.size(dim)
        return shards / self.size

    def total(self, norms: Tensor) -> Tensor:
        """Of gathered norms of weights or gradients. Without sharding all ranks have the same."""
        return scaled_norm(norms, 0) if self.sharded else norms[0]

    @property
    def can_join(self) -> bool:
        """Whether `whole` may be called."""
        return True

    def whole(self, matrix: Matrix, held: Tensor) -> Tensor:
        """From each rank's rows. It is a sum with zeros, which is exact and lets a rank have none of them."""
        if not is_distributed(matrix.parameter):
            return held
        whole = held.new_zeros(matrix.shape)
        start = max(shard_offset(matrix.parameter, 0) - matrix.start, 0)
        whole[start : start + len(held)] = held
        dist.all_reduce(whole)
        return whole

    def _all(self, own: Tensor) -> Tensor:
        # Gradients that are offloaded to the CPU still travel by NCCL.
        sent = (
            own.cuda() if own.is_cpu and dist.get_backend() == "nccl" and torch.cuda.is_available() else own
        )
        rows = [torch.empty_like(sent) for _ in range(self.size)]
        dist.all_gather(rows, sent)
        return torch.stack(rows).to(own.device)
