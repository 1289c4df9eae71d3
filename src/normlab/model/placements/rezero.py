"""ReZero: x + a * F(x), one scalar a per block, from 0. Bachlechner et al. 2020, arXiv:2003.04887."""

import torch
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Placement, Site


class ReZeroConnection(Connection):
    def __init__(self, site: Site, gain: nn.Parameter) -> None:
        super().__init__()
        self.gain = gain
        self.shortcut = site.shortcut()

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        joined: Tensor = self.shortcut(stream, self.gain * update, memo)
        return joined


class ReZero(Placement):
    def connections(self, attention: Site, ffn: Site) -> tuple[Connection, Connection]:
        gain = nn.Parameter(torch.zeros(1))
        return ReZeroConnection(attention, gain), ReZeroConnection(ffn, gain)
