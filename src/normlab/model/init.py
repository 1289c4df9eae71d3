"""Initial weights. Each matrix has its own seed, so two methods share every matrix whose shape agrees."""

import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from normlab.config import Config
from normlab.config.schema import NORMAL_INITS

OUTSIDE_BLOCKS = -1


class Linear(nn.Linear):
    """A linear layer whose weight waits for `fill` and whose bias starts at zero."""

    def reset_parameters(self) -> None:
        if self.bias is not None:
            nn.init.zeros_(self.bias)


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def base_std(shape: Sequence[float], config: Config) -> float:
    """Xavier (Glorot and Bengio 2010) from a matrix's own fans, or one std for all."""
    return config.init_std if config.init in NORMAL_INITS else math.sqrt(2 / sum(shape))


def depth_gain(config: Config, layer: int, role: str) -> float:
    """The factor by which an init shrinks a matrix with depth."""
    if config.init in ("gpt2", "depth_scaled") and role in ("out", "ffn_out"):
        # Radford et al. 2019.
        return float((2 * config.depth) ** -0.5)
    if config.init == "ds_init" and layer != OUTSIDE_BLOCKS:
        # Zhang et al. 2019, arXiv:1908.11365.
        return float((layer + 1) ** -0.5)
    if config.init == "t_fixup" and role in ("embedding", "value", "out", "ffn_in", "ffn_out"):
        # Huang et al. 2020: the decoder's factor for the embeddings and a causal stack, else the encoder's.
        encoder = not config.causal and role != "embedding"
        return float(0.67 * config.depth**-0.25 if encoder else (9 * config.depth) ** -0.25)
    return 1.0


@torch.no_grad()
def fill(matrix: Tensor, config: Config, layer: int, role: str, std: float) -> None:
    if matrix.is_meta:
        return
    generator = torch.Generator().manual_seed(derived_seed(config.seed, layer, role))
    matrix.copy_(torch.randn(matrix.shape, generator=generator) * std)
