"""L2 norms that stay right where float32 squares overflow or vanish, without waiting for the device."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

# Between these, a float32 sum of squares has lost nothing that matters.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-13, 1e18
# Longer float32 sums drift by more than 1e-6 on the CPU.
_LONGEST_PLAIN = 1 << 15
# Entries, which bounds the memory of the copies.
_LARGEST_STACK = 1 << 23


def scaled_norm(x: Tensor, dim: int = -1) -> Tensor:
    """The norm along `dim`, taken after dividing by the largest entry. Needs no float64."""
    largest = x.abs().amax(dim, keepdim=True).nan_to_num(1.0, 1.0).clamp_min(torch.finfo(x.dtype).tiny)
    norm: Tensor = torch.linalg.vector_norm(x / largest, dim=dim)
    return norm * largest.squeeze(dim)


def short_norm(x: Tensor, dim: int = -1) -> Tensor:
    """As `scaled_norm` in a quarter of the calls, for so few values that float64 costs nothing."""
    if x.is_mps:
        return scaled_norm(x, dim)
    norm: Tensor = torch.linalg.vector_norm(x, dim=dim, dtype=torch.float64)
    return norm.to(x.dtype)


@torch.no_grad()
def norms(tensors: Sequence[Tensor]) -> Tensor:
    """The norm of each whole tensor, as one float32 vector on their device."""
    if tensors[0].is_cpu:
        return _norms_on_cpu(tensors)
    if tensors[0].is_mps:
        return scaled_norms(tensors)
    return _norms_in_float64(tensors)


def scaled_norms(tensors: Sequence[Tensor]) -> Tensor:
    """For a device without float64. Tensors of one shape are measured together, as each call is a launch."""
    alike: dict[tuple[torch.Size, torch.dtype], list[int]] = {}
    for index, tensor in enumerate(tensors):
        alike.setdefault((tensor.shape, tensor.dtype), []).append(index)
    parts = []
    for (shape, _), indices in alike.items():
        at_once = max(1, _LARGEST_STACK // shape.numel())
        for start in range(0, len(indices), at_once):
            stack = torch.stack([tensors[index] for index in indices[start : start + at_once]])
            parts.append(scaled_norm(stack.float().reshape(len(stack), -1)))
    order = tuple(index for indices in alike.values() for index in indices)
    return torch.cat(parts)[_places(order, tensors[0].device)]


@lru_cache(maxsize=32)
def _places(order: tuple[int, ...], device: torch.device) -> Tensor:
    """Kept, since a copy to the device would wait for it."""
    return torch.tensor(order).argsort().to(device)


def _norms_in_float64(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors), 2, dtype=torch.float64)).float()


def _norms_on_cpu(tensors: Sequence[Tensor]) -> Tensor:
    """Float32 is three times faster, and here it costs nothing to look at the result and redo a few."""
    if any(tensor.dtype != torch.float32 for tensor in tensors):
        return _norms_in_float64(tensors)
    shortened = [tensor if tensor.numel() <= _LONGEST_PLAIN else _shortened(tensor) for tensor in tensors]
    result = torch.stack(torch._foreach_norm(shortened))
    doubtful = (~((result > _SMALLEST_PLAIN) & (result < _LARGEST_PLAIN))).nonzero().flatten().tolist()
    if doubtful:
        result[doubtful] = _norms_in_float64([tensors[index] for index in doubtful])
    return result


def _shortened(tensor: Tensor) -> Tensor:
    """A shorter tensor of the same norm."""
    if tensor.shape[-1] > _LONGEST_PLAIN:
        return _norms_in_float64([tensor])
    rows: Tensor = torch.linalg.vector_norm(tensor, dim=-1)
    return rows if rows.numel() <= _LONGEST_PLAIN else _norms_in_float64([rows])
