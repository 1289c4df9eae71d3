"""ResiDual: a Post-LN stream x beside a plain sum r of its updates. Xie et al. 2023, arXiv:2304.14802."""

import torch
from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site
from normlab.model.placements.post import PostConnection


class ResiDualConnection(PostConnection):
    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        x = stream[0]
        return x, x

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        return torch.stack([super().write(memo, update, memo), stream[1] + update])


class ResiDual(Placement):
    final_norm = True

    def connection(self, site: Site) -> Connection:
        return ResiDualConnection(site)

    def enter(self, embedded: Tensor) -> Tensor:
        return torch.stack([embedded, embedded])

    def exit(self, stream: Tensor) -> Tensor:
        return stream[0] + super().exit(stream[1])

    def view(self, stream: Tensor) -> Tensor:
        return stream[0]
