"""SiameseNorm: a normed stream x and a plain sum y share every branch. Li et al. 2026, arXiv:2602.08064.

In block l: x <- Norm(x); o = F(Norm(x + Norm(y))); x <- x + o / sqrt(2l); y <- y + o.
"""

import torch
from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site


class SiameseConnection(Connection):
    sublayers: Tensor

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.x_norm, self.y_norm, self.norm = site.norm(), site.norm(), site.norm()
        self.shortcut = site.shortcut()
        self.register_buffer("sublayers", torch.full((1,), 2 * (site.layer + 1.0)), persistent=False)

    def read(self, stream: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        x = self.x_norm(stream[0])
        both = self.norm(x + self.y_norm(stream[1]))
        return both, (x, both)

    def write(self, stream: Tensor, update: Tensor, memo: tuple[Tensor, Tensor]) -> Tensor:
        x, both = memo
        return torch.stack([self.shortcut(x, update * self.sublayers.rsqrt(), both), stream[1] + update])


class SiameseNorm(Placement):
    final_norm = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.x_norm, self.y_norm = site.norm(), site.norm()

    def connection(self, site: Site) -> Connection:
        return SiameseConnection(site)

    def enter(self, embedded: Tensor) -> Tensor:
        return torch.stack([embedded, embedded])

    def exit(self, stream: Tensor) -> Tensor:
        return super().exit(self.x_norm(stream[0]) + self.y_norm(stream[1]))

    def view(self, stream: Tensor) -> Tensor:
        return stream[0]
