"""x + Norm(F(Norm(x))), also called Peri-LN. Kim et al. 2025, arXiv:2502.02732."""

from torch import Tensor, nn

from normlab.model.placements.base import Site
from normlab.model.placements.pre import Pre


class Sandwich(Pre):
    def __init__(self, site: Site, embedding_norm: bool) -> None:
        super().__init__(site)
        self.embedding_norm = site.norm() if embedding_norm else None

    def enter(self, embedded: Tensor) -> Tensor:
        return embedded if self.embedding_norm is None else self.embedding_norm(embedded)

    def outer_norm(self, site: Site) -> nn.Module:
        return site.norm()
