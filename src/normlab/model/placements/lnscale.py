"""LayerNorm Scaling: x + F(Norm(x) / sqrt(l)) in block l, from 1. Sun et al. 2025, arXiv:2502.05795."""

import torch
from torch import Tensor

from normlab.model.placements.base import Connection, Site
from normlab.model.placements.pre import Pre, PreConnection


class LNScaleConnection(PreConnection):
    block_number: Tensor

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.register_buffer("block_number", torch.full((1,), site.layer + 1.0), persistent=False)

    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(stream) * self.block_number.rsqrt()
        return x, x


class LNScale(Pre):
    def connection(self, site: Site) -> Connection:
        return LNScaleConnection(site)
