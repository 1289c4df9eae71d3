"""mHC: Hyper-Connections whose mixing matrix is doubly stochastic. Xie et al. 2025, arXiv:2512.24880.

H <- M_res H + M_post F(Norm(M_pre^T H)). The rows of `weight` and `bias` are M_pre's, M_post's, then M_res's.
"""

import torch
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site

Memo = tuple[Tensor, Tensor, Tensor]
_EPS = 1e-6


def sinkhorn(logits: Tensor, rounds: int) -> Tensor:
    """exp of [n, n, ...], its columns and then its rows scaled to sum to 1. As logarithms, no sum underflows."""
    for _ in range(rounds):
        logits = logits.log_softmax(0).log_softmax(1)
    return logits.exp()


class MHCConnection(Connection):
    def __init__(self, site: Site, streams: int, rounds: int) -> None:
        super().__init__()
        self.rounds, self.column = rounds, f"{site.branch}_mix_diagonal"
        self.weight = nn.Parameter(torch.zeros(streams * (streams + 2), streams * site.width))
        self.scale = nn.Parameter(torch.full((3,), 0.01))
        # As in Hyper-Connections, the sub-layers take turns to favour a stream, or all would stay equal for ever.
        identity = torch.eye(streams)
        favoured = 4 * identity[site.index % streams] - 2
        self.bias = nn.Parameter(torch.cat([favoured, torch.zeros(streams), 4 * identity.flatten()]))
        self.norm = site.norm()
        self.shortcut = site.shortcut()
        self.extra_products = site.width * streams * (streams + 1)

    def read(self, stream: Tensor) -> tuple[Tensor, Memo]:
        n, tokens = len(stream), stream.shape[1:3]
        # The stream passes through these products, and must not be rounded to half precision.
        with torch.autocast(stream.device.type, enabled=False):
            by_token = stream.movedim(0, 2).contiguous()
            joined, sizes = by_token.view(-1, self.weight.shape[1]), [n, n, n * n]
            # RMSNorm's division comes after the product, which is far smaller than the stream.
            inverse_rms = (joined.norm(dim=1).square() / joined.shape[1] + _EPS).rsqrt()
            dynamic = (self.weight @ joined.T * inverse_rms).split(sizes)
            parts = zip(self.scale, dynamic, self.bias[:, None].split(sizes), strict=True)
            pre, post, res = ((scale * part + bias).unflatten(1, tokens) for scale, part, bias in parts)
            mix = sinkhorn(res.unflatten(0, (n, n)), self.rounds)
            weights = torch.cat([pre.sigmoid()[None], mix]).permute(2, 3, 0, 1).contiguous()
            mixed = (weights @ by_token).movedim(2, 0)
        self.record(self.column, mix.diagonal())
        x = self.norm(mixed[0].contiguous())
        return x, (x, mixed[1:], 2 * post.sigmoid()[..., None])

    def write(self, stream: Tensor, update: Tensor, memo: Memo) -> Tensor:
        x, kept, write_weights = memo
        joined: Tensor = self.shortcut(kept, write_weights * update, x)
        return joined.contiguous()


class MHC(Placement):
    final_norm = True

    def __init__(self, site: Site, streams: int, rounds: int) -> None:
        super().__init__(site)
        self.streams, self.rounds = streams, rounds

    def connection(self, site: Site) -> Connection:
        return MHCConnection(site, self.streams, self.rounds)

    def enter(self, embedded: Tensor) -> Tensor:
        return embedded.repeat(self.streams, 1, 1, 1)

    def exit(self, stream: Tensor) -> Tensor:
        return super().exit(stream.sum(0))
