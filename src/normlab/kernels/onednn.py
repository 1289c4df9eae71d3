"""Linear layers too wide for the C kernels, by the oneDNN library inside PyTorch.

PyTorch's default library leaves AVX-512 unused on AMD's CPUs, where oneDNN is then twice as fast.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from normlab.kernels.library import INSTRUCTIONS, takes
from normlab.model.init import Linear

_USEFUL = INSTRUCTIONS == "AVX512" and torch.backends.mkldnn.is_available()
# Below this many weights, preparing the call costs more than it gains.
_FEWEST_WEIGHTS = 128 * 128


class OneDNNLinear(Linear):
    """Only for inputs that keep their shape from step to step, unlike the head's: oneDNN holds 2 MB for each shape."""

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if _USEFUL and takes(x) and takes(weight) and weight.numel() >= _FEWEST_WEIGHTS and x.numel() > 0:
            return _Linear.apply(x, weight, self.bias)  # type: ignore[no-any-return,no-untyped-call]
        return super().forward(x)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # type: ignore[no-any-return]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # The product may be a view, which nobody could then change in place.
        return _product(x, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x, rows = x.flatten(0, -2), dy.flatten(0, -2)
        d_bias = rows.sum(0) if ctx.needs_input_grad[2] else None
        return _product(dy, weight.T), _product(rows.T, x.T), d_bias
