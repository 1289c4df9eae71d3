"""Norm(x + F(x)). Vaswani et al. 2017, arXiv:1706.03762."""

from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site


class PostConnection(Connection):
    """Norm(alpha * x + F(x)). Alpha is the same in all layers, so a float costs no extra graph."""

    def __init__(self, site: Site, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha
        self.norm = site.norm()
        self.shortcut = site.shortcut()

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        skip = stream if self.alpha == 1 else self.alpha * stream
        normed: Tensor = self.norm(self.shortcut(skip, update, memo))
        return normed


class Post(Placement):
    def connection(self, site: Site) -> Connection:
        return PostConnection(site)
