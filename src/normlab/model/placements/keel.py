"""Keel: Norm(alpha * x + F(Norm(x))) with alpha = 2N. Chen and Wei 2026, arXiv:2601.19895.

In the first block, attention is plain Pre-LN and the FFN has alpha = 1.
"""

from torch import Tensor

from normlab.errors import Refused
from normlab.model.placements.base import Connection, Placement, Site
from normlab.model.placements.post import PostConnection
from normlab.model.placements.pre import PreConnection


class KeelConnection(PostConnection):
    def __init__(self, site: Site, alpha: float) -> None:
        super().__init__(site, alpha)
        self.input_norm = site.norm()

    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        x = self.input_norm(stream)
        return x, x


class Keel(Placement):
    def __init__(self, site: Site, alpha: float | None) -> None:
        super().__init__(site)
        if alpha is not None and site.config.shortcut.name == "none":
            raise Refused(f"placement.alpha={alpha:g} has no effect: shortcut=none drops what it scales.")
        self.alpha = float(2 * site.depth if alpha is None else alpha)

    def connection(self, site: Site) -> Connection:
        if site.index == 0:
            return PreConnection(site)
        return KeelConnection(site, 1.0 if site.layer == 0 else self.alpha)
