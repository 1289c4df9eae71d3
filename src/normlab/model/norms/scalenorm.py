"""g * x / |x| with one scalar g, from sqrt(width). Nguyen and Salazar 2019, arXiv:1910.05895."""

import math

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm, unit


class ScaleNorm(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.full((1,), math.sqrt(width)))

    def forward(self, x: Tensor) -> Tensor:
        return (self.weight * unit(x, self.eps)).to(x.dtype)
