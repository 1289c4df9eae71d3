"""Muon: each matrix takes its momentum's nearest orthogonal matrix as its step. Jordan et al. 2024.

The step is scaled to the RMS of AdamW's (Liu et al. 2025, arXiv:2502.16982). This is torch.optim.Muon with
adjust_lr_fn="match_rms_adamw", for all matrices of one shape at once, and in float32 where that is bfloat16.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normlab.kernels import matrices as kernel

_COEFFICIENTS, _ITERATIONS, _SMALLEST_NORM = (3.4445, -4.7750, 2.0315), 5, 1e-7
# A few matrices at a time stay in a CPU's cache; an accelerator wants few kernels.
_CPU_VALUES, _ACCELERATOR_VALUES = 1 << 17, 1 << 26


def orthogonalise(x: Tensor) -> Tensor:
    """Newton-Schulz on [matrices, rows, columns]. The singular values end between about 0.5 and 1.2."""
    # By the largest entry first, since the squares of an unclipped gradient can overflow.
    x = x / x.abs().amax((1, 2), keepdim=True).clamp_min(1)
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(_SMALLEST_NORM)
    if kernel.fits(x):
        return kernel.newton_schulz(x)
    return _iterate(x.mT).mT if x.shape[1] > x.shape[2] else _iterate(x)


def _iterate(x: Tensor) -> Tensor:
    a, b, c = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def step_size(shape: Sequence[int]) -> float:
    """What gives an orthogonal matrix of this shape the RMS of AdamW's step."""
    return 0.2 * math.sqrt(max(shape))


def at_once(values: int, device: torch.device) -> int:
    """How many matrices of so many values to orthogonalise in one call."""
    return max(1, (_CPU_VALUES if device.type == "cpu" else _ACCELERATOR_VALUES) // values)


class Muon(torch.optim.Optimizer):
    """Each parameter is a stack of matrices, [matrices, out, in]."""

    def __init__(self, params: Any, lr: float, momentum: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for stack in group["params"]:
                state = self.state[stack]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(stack)
                count = at_once(stack[0].numel(), stack.device)
                pieces = (tensor.split(count) for tensor in (stack, stack.grad, state["momentum_buffer"]))
                for piece in zip(*pieces, strict=True):
                    _update(group, piece)


def _update(group: dict[str, Any], piece: tuple[Tensor, ...]) -> None:
    (weights, gradient, average), lr, momentum = piece, group["lr"], group["momentum"]
    average.lerp_(gradient, 1 - momentum)
    update = orthogonalise(gradient.lerp(average, momentum))
    weights.mul_(1 - lr * group["weight_decay"]).sub_(update, alpha=lr * step_size(weights.shape[1:]))
