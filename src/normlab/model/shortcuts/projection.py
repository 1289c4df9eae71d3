"""W x + F: a learned matrix on the shortcut. He et al. 2016, arXiv:1603.05027."""

import torch
from torch import Tensor

from normlab.model.shortcuts.base import Shortcut
from normlab.model.site import Site


class Projection(Shortcut):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.linear = site.linear("projection", bias=False)

    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        # The stream passes through this product, and must not be rounded to half precision.
        with torch.autocast(skip.device.type, enabled=False):
            projected: Tensor = self.linear(skip)
        return projected + update
