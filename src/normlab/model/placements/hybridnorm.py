"""HybridNorm: y = x + Attn(x) with norms on q, k and v; then z + FFN(z) with z = Norm(y).

Zhuo et al. 2025, arXiv:2503.04598.
"""

from torch import Tensor, nn

from normlab.model.norms.rmsnorm import RMSNorm
from normlab.model.placements.base import Connection, Site
from normlab.model.placements.olmo2 import PlainConnection
from normlab.model.placements.pre import Pre, PreConnection

_EPS = 1e-6


class QKVNorm(nn.Module):
    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (RMSNorm(head_width, _EPS) for _ in range(3))

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(q), self.key(k), self.value(v)


class NormedShortcutConnection(PreConnection):
    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        return super().write(memo, update, memo)


class HybridNorm(Pre):
    def __init__(self, site: Site, first_pre: bool) -> None:
        super().__init__(site)
        self.first_pre = first_pre

    def connection(self, site: Site) -> Connection:
        if self.first_pre and site.layer == 0:
            return PreConnection(site)
        return NormedShortcutConnection(site) if site.sublayer else PlainConnection(site)

    def qkv_norm(self, site: Site) -> nn.Module:
        return QKVNorm(site.width // site.heads)

    def init_gain(self, role: str) -> float:
        return (2 * self.depth) ** -0.5 if role in ("out", "ffn_out") else 1.0
