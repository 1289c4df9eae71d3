"""Initial weights. Each matrix has its own seed, so two methods share every matrix whose shape agrees."""

import hashlib
import math

import torch
from torch import Tensor, nn

from normlab.config import Config

OUTSIDE_BLOCKS = -1


class Linear(nn.Linear):
    """A linear layer whose weight waits for `fill` and whose bias starts at zero."""

    def reset_parameters(self) -> None:
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def matrix(self, gradient: bool) -> Tensor:
        """The weight or its gradient, sharing its memory but outside autograd."""
        if not gradient:
            return self.weight.detach()
        return torch.zeros_like(self.weight) if self.weight.grad is None else self.weight.grad


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def base_std(matrix: Tensor, config: Config) -> float:
    """Xavier (Glorot and Bengio 2010) from the matrix's own fans, or one std for all."""
    return config.init_std if config.init == "normal" else math.sqrt(2 / sum(matrix.shape))


@torch.no_grad()
def fill(matrix: Tensor, config: Config, layer: int, role: str, std: float | None = None) -> None:
    generator = torch.Generator().manual_seed(derived_seed(config.seed, layer, role))
    std = base_std(matrix, config) if std is None else std
    matrix.copy_(torch.randn(matrix.shape, generator=generator) * std)
