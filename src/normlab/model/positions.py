"""Rotary (Su et al. 2021, arXiv:2104.09864) and sinusoidal (Vaswani et al. 2017) positions."""

from functools import lru_cache

import torch
from torch import Tensor

from normlab.model.precision import cast


def _angles(length: int, width: int, base: float) -> Tensor:
    frequencies = base ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.outer(torch.arange(length, dtype=torch.float64), frequencies)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def sinusoids(length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    angles = _angles(length, width, 10_000)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width].to(dtype).to(device)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def rotations(
    length: int, heads: int, head_width: int, base: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Cosines and sines, [T, 3, heads, d_h / 2, 2]. Values turn by zero, so one multiply serves q, k and v."""
    angles = _angles(length, head_width, base)[:, None, None, :].repeat(1, 3, heads, 1)
    angles[:, 2] = 0
    return torch.stack([angles.cos(), angles.sin()], -1).to(dtype).to(device)


def rotate(qkv: Tensor, rotation: Tensor) -> Tensor:
    """Turn each pair of neighbouring features of [B, T, 3, heads, d_h] by its position's angle."""
    pairs = cast(qkv, rotation.dtype).unflatten(-1, (-1, 2))
    # Inductor, MPS and half precision lack complex kernels; elsewhere they are several times faster.
    if torch.compiler.is_compiling() or qkv.is_mps or rotation.element_size() < 4:
        turned = rotate_plainly(pairs, rotation)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return cast(turned.flatten(-2), qkv.dtype)


def rotate_plainly(pairs: Tensor, rotation: Tensor) -> Tensor:
    (x, y), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)
