"""DenseFormer: each Pre-LN block reads a weighted sum of all earlier ones. Pagliardini et al. 2024, arXiv:2402.02622.

The stream is (the embeddings, each block's unmixed output, the current state).
"""

import torch
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site

States = tuple[Tensor, ...]


class DenseConnection(Connection):
    def __init__(self, site: Site, dilation: int, period: int) -> None:
        super().__init__()
        self.norm = site.norm()
        self.shortcut = site.shortcut()
        block, self.ends_block = site.layer + 1, site.sublayer == 1
        self.sources = slice(block % dilation, None, dilation)
        mixes = self.ends_block and block % period == 0
        self.weights = (
            nn.Parameter(torch.cat([torch.zeros(block // dilation), torch.ones(1)])) if mixes else None
        )

    def read(self, stream: States) -> tuple[Tensor, Tensor]:
        x = self.norm(stream[-1])
        return x, x

    def write(self, stream: States, update: Tensor, memo: Tensor) -> States:
        states = (*stream[:-1], self.shortcut(stream[-1], update, memo))
        if self.weights is None:
            return (*states, states[-1]) if self.ends_block else states
        self.record("own_output_weight", self.weights[-1])
        # One by one, since backward would keep a stack of the sources for every block.
        (first_weight, first), *others = zip(self.weights, states[self.sources], strict=True)
        mixed = first_weight * first
        for weight, source in others:
            mixed = torch.addcmul(mixed, weight, source)
        return (*states, mixed)


class DenseFormer(Placement):
    final_norm = True

    def __init__(self, site: Site, dilation: int, period: int) -> None:
        super().__init__(site)
        self.dilation, self.period = dilation, period

    def connection(self, site: Site) -> Connection:
        return DenseConnection(site, self.dilation, self.period)

    def enter(self, embedded: Tensor) -> States:
        return embedded, embedded
