"""g * x / sqrt(mean(x^2) + eps), per token. Zhang and Sennrich 2019, arXiv:1910.07467."""

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm
from normlab.model.precision import cast


class RMSNorm(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.shape, self.eps = (width,), eps
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        # Squares overflow in fp16, so the statistics take the weight's precision.
        return cast(torch.rms_norm(cast(x, weight.dtype), self.shape, weight, self.eps), x.dtype)
