"""g * (x - mean) / (std + eps) + b with the unbiased std, as in Rush 2018, The Annotated Transformer."""

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm, widened


class LayerNormStd(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = widened(x)
        # Not the root of the variance, whose gradient on a constant row is NaN.
        std = wide.std(-1, keepdim=True)
        standard = (wide - wide.mean(-1, keepdim=True)) / (std + self.eps)
        return torch.addcmul(self.bias, standard, self.weight).to(x.dtype)
