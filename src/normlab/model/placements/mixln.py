"""Mix-LN: Post-LN in the first blocks, Pre-LN in the rest. Li et al. 2024, arXiv:2412.13795."""

import math

from normlab.model.placements.base import Connection, Site
from normlab.model.placements.post import PostConnection
from normlab.model.placements.pre import Pre, PreConnection


class MixLN(Pre):
    def __init__(self, site: Site, post_share: float) -> None:
        super().__init__(site)
        # Rounded first, since 0.29 * 100 is 28.999...
        self.post_blocks = math.floor(round(post_share * site.depth, 9))

    def connection(self, site: Site) -> Connection:
        return PostConnection(site) if site.layer < self.post_blocks else PreConnection(site)
