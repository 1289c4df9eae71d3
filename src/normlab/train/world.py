"""The processes that share one run under torchrun. Alone, every method here does nothing."""

import atexit
import inspect
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from normlab.model.encoder import Encoder
from normlab.train.plan import ranks

Value = TypeVar("Value")


def backend(device: torch.device) -> str:
    return "nccl" if device.type == "cuda" else "gloo"


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "World":
        if ranks() == 1:
            return cls(device)
        # A sweep brings a group for each of its runs.
        if not dist.is_initialized():
            dist.init_process_group(backend(device))
            atexit.register(dist.destroy_process_group)
        return cls(device, dist.get_rank(), dist.get_world_size())

    def wrap(self, model: Encoder) -> nn.Module:
        """The one place that decides how a model is spread over the ranks."""
        if self.size == 1:
            return model
        model.batch.sum_over_ranks = _SumOverRanks.apply
        # Norms keep their buffers equal through sum_over_ranks.
        # PyTorch 2.13 renamed the option.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        return DistributedDataParallel(model, **options)

    def accumulating(self, wrapped: nn.Module, last: bool) -> AbstractContextManager[Any]:
        return (
            wrapped.no_sync() if isinstance(wrapped, DistributedDataParallel) and not last else nullcontext()
        )

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def largest(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor

    def gather(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor)
        return torch.cat(parts)

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag), device=self.device)))

    def from_leader(self, value: Value) -> Value:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def tensors_from_leader(self, tree: Value) -> Value:
        """The same for a checkpoint. Pickling it would copy a view's whole buffer once for each view."""
        if self.size == 1:
            return tree
        shapes = self.from_leader(
            tree_map_only(Tensor, lambda t: torch.empty(t.shape, dtype=t.dtype, device="meta"), tree)
        )

        def share(tensor: Tensor) -> Tensor:
            sent = (
                tensor.to(self.device).contiguous()
                if self.rank == 0
                else torch.empty_like(tensor, device=self.device)
            )
            dist.broadcast(sent, 0)
            return tensor if self.rank == 0 else sent.cpu()

        shared: Value = tree_map_only(Tensor, share, tree if self.rank == 0 else shapes)
        return shared


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.forward(ctx, grad)
