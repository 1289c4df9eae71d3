"""Largest singular values from matrix products alone.

An SVD is several times slower, waits for the device, and raises on the weights of a run that has diverged.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from normlab.kernels import matrices as kernel
from normlab.probe.activations import Stacked, wide

# Up to this size the Gram matrix is cheap. Above it, Lanczos steps give a small matrix with the same top.
_MOST_DIRECT, _LANCZOS_STEPS = 128, 64
_TINY = 1e-30


def spectral_norms(matrices: Iterable[Tensor | None], device: torch.device) -> Tensor:
    """One for each matrix, and NaN for None."""
    stacked = Stacked(lambda _, stack: {"norm": _of_stack(stack)})
    count = 0
    for count, matrix in enumerate(matrices, 1):
        if matrix is not None:
            stacked.add(count - 1, matrix.to(device) if matrix.numel() else torch.zeros(1, 1, device=device))
    return stacked.columns(count, device).get("norm", torch.full((count,), torch.nan, device=device))


def _of_stack(matrices: Tensor) -> Tensor:
    if kernel.fits(matrices):
        return kernel.spectral_norms(matrices)
    x = wide(matrices if matrices.shape[1] <= matrices.shape[2] else matrices.mT)
    largest = x.abs().amax((1, 2))
    x = x / largest.clamp_min(_TINY)[:, None, None]
    direct = x.shape[1] <= _MOST_DIRECT
    power = gram = x @ x.mT if direct else _lanczos(x)
    # A high power leaves only the largest eigenvalue in the weighted mean below. Lanczos makes near copies of it.
    for _ in range(4 if direct else 6):
        power = torch.linalg.matrix_power(power / _trace(power)[:, None, None], 8)
    return largest * ((gram * power).sum((1, 2)) / _trace(power)).sqrt()


def _trace(x: Tensor) -> Tensor:
    return x.diagonal(dim1=1, dim2=2).sum(1).clamp_min(_TINY)


def _lanczos(x: Tensor) -> Tensor:
    """The tridiagonal form of x x^T. The start is fixed, and irregular so that it meets every direction."""
    start = torch.arange(1, x.shape[1] + 1, dtype=x.dtype, device=x.device).square().sin()
    vector = (start / start.norm()).expand(len(x), 1, -1)
    previous, diagonal, beside = torch.zeros_like(vector), [], [x.new_zeros(len(x), 1, 1)]
    for _ in range(_LANCZOS_STEPS):
        rest = vector @ x @ x.mT - beside[-1] * previous
        diagonal.append(rest @ vector.mT)
        rest = rest - diagonal[-1] * vector
        beside.append(rest.norm(dim=2, keepdim=True))
        previous, vector = vector, rest / beside[-1].clamp_min(_TINY)
    upper = torch.cat(beside[1:-1], 2)[:, 0].diag_embed(1)
    return torch.cat(diagonal, 2)[:, 0].diag_embed() + upper + upper.mT
