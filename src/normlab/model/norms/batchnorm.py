"""Each feature standardised over the batch's real tokens. Ioffe and Szegedy 2015, arXiv:1502.03167."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.norms.base import Norm


class BatchNorm(Norm):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, eps: float, momentum: float) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x: Tensor, tracking: Tensor | float = 1.0) -> Tensor:
        """The running statistics stand still while `tracking` is 0."""
        wide = x.to(self.weight.dtype)
        if not self.training:
            scale, shift = self.affine()
            return torch.addcmul(shift, wide, scale).to(x.dtype)
        plain = self.batch.real is None and self.batch.sum_over_ranks is None
        output, mean, unbiased_var, measured = self._fused(wide) if plain else self._masked(wide)
        with torch.no_grad():
            rate = self.momentum * tracking * measured
            self.running_mean.add_((mean - self.running_mean) * rate)
            self.running_var.add_((unbiased_var - self.running_var) * rate)
        return output.to(x.dtype)

    def affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that this norm amounts to in evaluation."""
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale, self.bias - scale * self.running_mean

    def _fused(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
        # At momentum 1 the kernel leaves this batch's own statistics in the two vectors.
        mean, var = torch.zeros_like(self.running_mean), torch.zeros_like(self.running_var)
        output = F.batch_norm(x.flatten(0, -2), mean, var, self.weight, self.bias, True, 1.0, self.eps)
        return output.view(x.shape), mean, var, 1.0

    def _masked(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
        real, over_ranks = self.batch.real, self.batch.sum_over_ranks

        def total(values: Tensor) -> Tensor:
            local = (values if real is None else values.where(real[..., None], 0)).flatten(0, -2).sum(0)
            return local if over_ranks is None else over_ranks(local)

        sums = total(F.pad(x, (0, 1), value=1.0))
        count = sums[-1].detach()
        mean = sums[:-1] / count.clamp_min(1)
        centred = x - mean
        squares = total(centred.square())
        scale = self.weight * torch.rsqrt(squares / count.clamp_min(1) + self.eps)
        return torch.addcmul(self.bias, centred, scale), mean, squares / (count - 1).clamp_min(1), count > 1
