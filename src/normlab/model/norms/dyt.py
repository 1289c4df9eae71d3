"""Dynamic Tanh: g * tanh(alpha * x) + b, with no statistics. Zhu et al. 2025, arXiv:2503.10622."""

import math

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm, widened


class DyT(Norm):
    def __init__(self, width: int, alpha: float) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((1,), float(alpha)))
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.squash(self.alpha * widened(x)), self.weight).to(x.dtype)

    def squash(self, x: Tensor) -> Tensor:
        return torch.tanh(x)

    def embedding_gain(self, width: int) -> float:
        return math.sqrt(width)
