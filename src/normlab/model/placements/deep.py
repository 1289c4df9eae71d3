"""DeepNorm: Norm(alpha * x + F(x)) with a smaller init. Wang et al. 2022, arXiv:2203.00555.

These are the constants of an encoder-only or decoder-only stack of N blocks.
"""

from normlab.model.placements.base import Connection, Placement, Site
from normlab.model.placements.post import PostConnection


class DeepNorm(Placement):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.alpha: float = (2 * site.depth) ** 0.25
        self.beta: float = (8 * site.depth) ** -0.25

    def connection(self, site: Site) -> Connection:
        return PostConnection(site, self.alpha)

    def init_gain(self, role: str) -> float:
        return 1.0 if role in ("query", "key") else self.beta
