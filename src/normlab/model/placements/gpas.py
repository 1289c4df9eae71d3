"""GPAS: after each Pre-LN sum, x <- x - SiLU(a) * stopgrad(x). Chen et al. 2025, arXiv:2506.22049.

The stream shrinks and its gradient does not. A block's two sub-layers share the scalar a, which starts at 0.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.placements.base import Connection, Site
from normlab.model.placements.pre import Pre, PreConnection


class GPASConnection(PreConnection):
    def __init__(self, site: Site, gate: nn.Parameter) -> None:
        super().__init__(site)
        self.gate = gate

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        x, removed = super().write(stream, update, memo), F.silu(self.gate)
        self.record("stream_removed", removed)
        return x - removed * x.detach()


class GPAS(Pre):
    def connections(self, attention: Site, ffn: Site) -> tuple[Connection, Connection]:
        gate = nn.Parameter(torch.zeros(1))
        return GPASConnection(attention, gate), GPASConnection(ffn, gate)
