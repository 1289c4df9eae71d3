"""skip * x + branch * F with two constants. He et al. 2016, arXiv:1603.05027."""

from torch import Tensor

from normlab.model.shortcuts.base import Shortcut
from normlab.model.site import Site


class Scaled(Shortcut):
    def __init__(self, site: Site, skip: float, branch: float) -> None:
        super().__init__(site)
        self.skip, self.branch = skip, branch

    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        return self.skip * skip + self.branch * update
