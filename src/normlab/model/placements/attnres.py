"""Attention Residuals: a softmax over earlier outputs replaces their sum. Kimi Team 2026, arXiv:2603.15031.

The sources are the embeddings and each group's summed outputs so far. The stream holds each with its key, and
then their mix. A connection makes the mix that the next sub-layer reads, so the last one makes the head's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site

States = tuple[Tensor, ...]
_EPS = 1e-6


def with_key(source: Tensor) -> States:
    """A key's gain differs from mix to mix, so it goes into the query and the key is made only once."""
    return source, F.rms_norm(source, source.shape[-1:], eps=_EPS)


class AttnResConnection(Connection):
    def __init__(self, site: Site, group_size: int) -> None:
        super().__init__()
        self.opens_group, self.column = site.index % group_size == 0, f"{site.branch}_embedding_weight"
        self.norm = site.norm()
        self.query = nn.Parameter(torch.zeros(site.width))
        self.key_gain = nn.Parameter(torch.ones(site.width))

    def read(self, stream: States) -> tuple[Tensor, None]:
        return self.norm(stream[-1]), None

    def write(self, stream: States, update: Tensor, memo: None) -> States:
        earlier, source = (stream[:-1], update) if self.opens_group else (stream[:-3], stream[-3] + update)
        states, query = (*earlier, *with_key(source)), self.query * self.key_gain
        with torch.autocast(update.device.type, enabled=False):
            weights = torch.stack([key @ query for key in states[1::2]]).softmax(0)
        self.record(self.column, weights[0])
        # One by one, since backward would keep a stack of the sources for every mix.
        mixed = torch.zeros_like(update)
        for weight, value in zip(weights[..., None], states[::2], strict=True):
            mixed = torch.addcmul(mixed, weight, value)
        return (*states, mixed)


class AttnRes(Placement):
    final_norm = True

    def __init__(self, site: Site, groups: int) -> None:
        super().__init__(site)
        self.group_size = -(-2 * site.depth // groups) if groups else 1

    def connection(self, site: Site) -> Connection:
        return AttnResConnection(site, self.group_size)

    def enter(self, embedded: Tensor) -> States:
        return (*with_key(embedded), embedded)
