"""Hyper-Connections: several streams with learned mixing. Zhu et al. 2024, arXiv:2409.19606.

H <- A_r^T H + B F(Norm(A_m^T H)). Row i of `static` is stream i's [A_m, A_r, B].
"""

import math

import torch
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site

Memo = tuple[Tensor, Tensor, Tensor]


class DynamicWeights(nn.Module):
    """What each token adds to the static weights: s * tanh(Norm(H) W), which starts at zero."""

    def __init__(self, site: Site, streams: int) -> None:
        super().__init__()
        self.norm = site.norm()
        self.weight = nn.Parameter(torch.zeros(site.width, streams + 2))
        self.mix_scale = nn.Parameter(torch.full((1,), 0.01))
        self.write_scale = nn.Parameter(torch.full((1,), 0.01))

    def forward(self, stream: Tensor) -> Tensor:
        scales = torch.cat([self.mix_scale.expand(len(stream) + 1), self.write_scale])
        return scales * torch.tanh(self.norm(stream) @ self.weight)


class HyperConnection(Connection):
    no_decay = ("static",)

    def __init__(self, site: Site, streams: int, dynamic: bool) -> None:
        super().__init__()
        identity = torch.eye(streams)
        reads = identity[:, site.index % streams, None]
        self.static = nn.Parameter(torch.cat([reads, identity, torch.ones(streams, 1)], 1))
        self.dynamic = DynamicWeights(site, streams) if dynamic else None
        self.norm = site.norm()
        self.shortcut = site.shortcut()
        self.extra_products = site.width * (streams * (streams + 1) + dynamic * (streams - 1) * (streams + 2))

    def read(self, stream: Tensor) -> tuple[Tensor, Memo]:
        # The stream passes through these products, and must not be rounded to half precision.
        with torch.autocast(stream.device.type, enabled=False):
            weights = self.static[:, None, None, :]
            if self.dynamic is not None:
                weights = weights + self.dynamic(stream)
            mixed = torch.einsum("ibtj,ibtd->jbtd", weights[..., :-1], stream)
        x = self.norm(mixed[0].contiguous())
        return x, (x, mixed[1:], weights[..., -1:])

    def write(self, stream: Tensor, update: Tensor, memo: Memo) -> Tensor:
        x, kept, write_weights = memo
        joined: Tensor = self.shortcut(kept, write_weights * update, x)
        return joined.contiguous()


class Hyper(Placement):
    final_norm = True

    def __init__(self, site: Site, streams: int, dynamic: bool) -> None:
        super().__init__(site)
        self.streams, self.dynamic = streams, dynamic

    def connection(self, site: Site) -> Connection:
        return HyperConnection(site, self.streams, self.dynamic)

    def enter(self, embedded: Tensor) -> Tensor:
        return embedded.repeat(self.streams, 1, 1, 1)

    def exit(self, stream: Tensor) -> Tensor:
        return super().exit(stream.sum(0))

    def init_gain(self, role: str) -> float:
        return 1 / math.sqrt(self.streams) if role in ("out", "ffn_out") else 1.0
