"""dropout(x) + F. He et al. 2016, arXiv:1603.05027."""

import torch.nn.functional as F
from torch import Tensor

from normlab.model.shortcuts.base import Shortcut
from normlab.model.site import Site


class Dropout(Shortcut):
    def __init__(self, site: Site, p: float) -> None:
        super().__init__(site)
        self.p = p

    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        # The paper's dropout does not rescale: a bare mask in training, the factor 1 - p in evaluation.
        return (1 - self.p) * F.dropout(skip, self.p, self.training) + update
