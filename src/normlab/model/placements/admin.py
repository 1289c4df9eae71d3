"""Admin: Norm(omega * x + F(x)). Liu et al. 2020, arXiv:2004.08249.

This is the authors' later form, in which one constant replaces the profiling pass.
"""

import math

from normlab.model.placements.base import Connection, Placement, Site
from normlab.model.placements.post import PostConnection


class Admin(Placement):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        sublayers = 2 * site.depth
        self.omega = math.sqrt((sublayers + 1) / math.log(sublayers + 1) - 1)

    def connection(self, site: Site) -> Connection:
        return PostConnection(site, self.omega)
