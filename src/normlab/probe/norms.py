"""L2 norms that stay right where float32 squares overflow or vanish, without waiting for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Between these, a float32 sum of squares has lost nothing that matters.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-13, 1e18
# Longer float32 sums drift by more than 1e-6 on the CPU.
_LONGEST_PLAIN = 1 << 15


def scaled_norm(x: Tensor, dim: int = -1) -> Tensor:
    """The norm along `dim`, taken after dividing by the largest entry. Needs no float64."""
    largest = x.abs().amax(dim, keepdim=True).nan_to_num(1.0, 1.0).clamp_min(torch.finfo(x.dtype).tiny)
    norm: Tensor = torch.linalg.vector_norm(x / largest, dim=dim)
    return norm * largest.squeeze(dim)


@torch.no_grad()
def norms(tensors: Sequence[Tensor]) -> Tensor:
    """The norm of each whole tensor, as one float32 vector on their device."""
    if tensors[0].is_cpu:
        return _norms_on_cpu(tensors)
    if tensors[0].is_mps:
        return torch.stack([scaled_norm(tensor.float().flatten()) for tensor in tensors])
    return _norms_in_float64(tensors)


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
