"""LayerScale: x + c * F(Norm(x)), c a small learned vector. Touvron et al. 2021 (CaiT), arXiv:2103.17239."""

import torch
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Site
from normlab.model.placements.pre import Pre, PreConnection


class LayerScaleConnection(PreConnection):
    def __init__(self, site: Site, scale: float) -> None:
        super().__init__(site)
        self.scale = nn.Parameter(torch.full((site.width,), float(scale)))

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        return super().write(stream, self.scale * update, memo)


class LayerScale(Pre):
    def __init__(self, site: Site, scale: float | None) -> None:
        super().__init__(site)
        by_depth = 0.1 if site.depth <= 18 else 1e-5 if site.depth <= 24 else 1e-6
        self.scale = by_depth if scale is None else scale

    def connection(self, site: Site) -> Connection:
        return LayerScaleConnection(site, self.scale)
