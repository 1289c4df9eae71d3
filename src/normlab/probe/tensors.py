"""Norms of whatever a model may hold: sparse, complex or sharded tensors, on any devices."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normlab.probe.norms import norms

Columns = dict[str, Tensor]


def is_distributed(tensor: Tensor) -> bool:
    """Whether it is a DTensor. Importing that class would cost every user a second."""
    return hasattr(tensor, "to_local")


def shard_offset(parameter: Any, dim: int) -> int:
    """Where this rank's part begins."""
    return int(parameter.__create_chunk_list__()[0].offsets[dim]) if is_distributed(parameter) else 0


def local_part(tensor: Any) -> Tensor:
    """This rank's entries, as real numbers and without a gradient."""
    part: Tensor = tensor.detach()
    if is_distributed(tensor):
        part = tensor.detach().to_local()
    return torch.view_as_real(part.resolve_conj()) if part.is_complex() else part


def local_gradient(parameter: Any) -> Tensor | None:
    gradient = parameter.grad
    if gradient is not None and is_distributed(gradient) and gradient.placements != parameter.placements:
        # Under tensor parallelism a gradient may still be a sum over the ranks.
        gradient = gradient.redistribute(placements=parameter.placements)
    if gradient is not None and gradient.is_sparse:
        gradient = gradient.coalesce().values()
    return None if gradient is None else local_part(gradient)


def is_measurable(tensor: Tensor) -> bool:
    """Whether it is neither quantised nor offloaded."""
    return tensor.is_floating_point() and tensor.itemsize > 1 and not tensor.is_meta


def any_norms(tensors: Sequence[Tensor | None], device: torch.device) -> Tensor:
    """One norm each, on `device`: 0 for None, and NaN for a tensor that is offloaded or quantised."""
    groups: dict[tuple[torch.device, torch.dtype], dict[int, Tensor]] = {}
    for place, tensor in enumerate(tensors):
        if tensor is not None and tensor.numel():
            groups.setdefault((tensor.device, tensor.dtype), {})[place] = tensor
    result = torch.zeros(len(tensors), device=device)
    for group in groups.values():
        alike = list(group.values())
        found = (
            norms(alike).to(device) if is_measurable(alike[0]) else result.new_full((len(alike),), math.nan)
        )
        if len(group) == len(tensors):
            return found
        result[vector(list(group), device, torch.int64)] = found
    return result


def vector(values: Sequence[float], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
