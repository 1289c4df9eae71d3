"""Dynamic erf: g * erf(alpha * x + shift) + b. Chen et al. 2025, arXiv:2512.10938."""

import torch
from torch import Tensor, nn

from normlab.model.norms.dyt import DyT


class Derf(DyT):
    def __init__(self, width: int, alpha: float) -> None:
        super().__init__(width, alpha)
        self.shift = nn.Parameter(torch.zeros(1))

    def squash(self, x: Tensor) -> Tensor:
        return torch.erf(x + self.shift)
