"""g * (x - mean) / sqrt(var + eps) + b, per token. Ba et al. 2016, arXiv:1607.06450."""

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm
from normlab.model.precision import cast


class LayerNorm(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.shape, self.eps = (width,), eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        return cast(torch.layer_norm(cast(x, weight.dtype), self.shape, weight, self.bias, self.eps), x.dtype)
