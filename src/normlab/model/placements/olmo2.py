"""x + Norm(F(x)): the norm follows the branch and spares the shortcut. OLMo 2, arXiv:2501.00656."""

from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site


class PlainConnection(Connection):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.shortcut = site.shortcut()

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        joined: Tensor = self.shortcut(stream, update, memo)
        return joined


class Olmo2(Placement):
    final_norm = True
    decay_embeddings = False
    qk_norm_per_head = False

    def connection(self, site: Site) -> Connection:
        return PlainConnection(site)

    def outer_norm(self, site: Site) -> nn.Module:
        return site.norm()
