"""The processes that share one run under torchrun. Alone, every method here does nothing."""

import atexit
import gc
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from normlab.config import Config
from normlab.trainer.plan import ranks

Value = TypeVar("Value")


def open_group(device: torch.device, **rendezvous: Any) -> None:
    # These take the group that is open at their import as a default argument, and it could then never close.
    import torch.distributed.fsdp.sharded_grad_scaler
    import torch.distributed.nn
    import torch.distributed.optim  # noqa: F401

    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", **rendezvous)


def close_group() -> None:
    """End its connections and its threads. One that outlives Python may abort the process."""
    dist.destroy_process_group()
    # They end only when no model refers to the group.
    gc.collect()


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
            open_group(device)
            atexit.register(close_group)
        return cls(device, dist.get_rank(), dist.get_world_size())

    def shards(self, config: Config) -> bool:
        return config.parallel == "fsdp" and self.size > 1

    def wait(self) -> None:
        """Until every rank has come here."""
        self.any(False)

    def sum_in_graph(self, tensor: Tensor) -> Tensor:
        """A sum over the ranks that backward passes through."""
        total: Tensor = _SumOverRanks.apply(tensor)  # type: ignore[no-untyped-call]
        return total

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def largest(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor

    def trade(self, sent: Tensor) -> Tensor:
        """`sent[r]` goes to rank r, and `result[r]` is what came from it."""
        received = sent.new_empty(sent.shape)
        dist.all_to_all_single(received, sent.contiguous())
        return received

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
