"""g * x / sqrt(mean(x^2) + eps), per token. Zhang and Sennrich 2019, arXiv:1910.07467."""

from typing import Any

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm


class RMSNorm(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.shape, self.eps = (width,), eps
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        # Squares overflow in fp16, so the statistics take the weight's precision.
        wide = x.to(weight.dtype)
        if x.is_cpu and not torch.compiler.is_compiling():
            output: Tensor = _FusedOnCpu.apply(wide, weight, self.eps)  # type: ignore[no-untyped-call]
        else:
            output = torch.rms_norm(wide, self.shape, weight, self.eps)
        return output.to(x.dtype)


class _FusedOnCpu(torch.autograd.Function):
    """PyTorch has no fused RMSNorm on the CPU, which would make the cheaper norm look the slower one.

    Its gradient is that of a LayerNorm whose mean is zero, with the term for centring added back.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        inverse_rms = torch.addcmul(x.new_full((), eps), length, length, value=1 / len(weight)).rsqrt_()
        ctx.save_for_backward(x, weight, inverse_rms)
        return (x * inverse_rms).mul_(weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, inverse_rms = ctx.saved_tensors
        grad_x, grad_weight, _ = torch.ops.aten.native_layer_norm_backward.default(
            grad,
            x,
            weight.shape,
            torch.zeros_like(inverse_rms),
            inverse_rms,
            weight,
            None,
            (True, True, False),
        )
        centring = torch.mv(grad.reshape(-1, len(weight)), weight).view_as(inverse_rms).mul_(inverse_rms)
        return grad_x.add_(centring, alpha=1 / len(weight)), grad_weight, None
