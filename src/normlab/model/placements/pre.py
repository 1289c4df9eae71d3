"""x + F(Norm(x)), with one more norm before the head. Xiong et al. 2020, arXiv:2002.04745."""

from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site


class PreConnection(Connection):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.norm = site.norm()
        self.shortcut = site.shortcut()

    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(stream)
        return x, x

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        joined: Tensor = self.shortcut(stream, update, memo)
        return joined


class Pre(Placement):
    final_norm = True

    def connection(self, site: Site) -> Connection:
        return PreConnection(site)
