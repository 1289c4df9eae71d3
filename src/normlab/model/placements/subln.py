"""Sub-LN: Pre-LN with one more norm before each branch's last matrix. Wang et al. 2022, arXiv:2210.06423."""

import math

from torch import nn

from normlab.model.placements.base import Site
from normlab.model.placements.pre import Pre


class SubLN(Pre):
    def inner_norm(self, site: Site, width: int) -> nn.Module:
        return site.norm(width)

    def init_gain(self, role: str) -> float:
        return 1.0 if role in ("query", "key") else math.sqrt(math.log(2 * self.depth))
