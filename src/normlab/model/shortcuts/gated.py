"""(1 - g) * x + g * F, or (1 - g) * x + F, with g = sigmoid(W x + b). He et al. 2016, arXiv:1603.05027."""

import torch
from torch import Tensor, nn

from normlab.model.shortcuts.base import Shortcut
from normlab.model.site import Site


class Gated(Shortcut):
    def __init__(self, site: Site, exclusive: bool, bias: float) -> None:
        super().__init__(site)
        self.exclusive = exclusive
        self.gate = site.linear("gate")
        nn.init.constant_(self.gate.bias, bias)

    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        # In bf16, 1 - sigmoid(-6) would round to 1 or 0.996.
        gate = torch.sigmoid(self.gate(branch_input).to(skip.dtype))
        return (1 - gate) * skip + (gate * update if self.exclusive else update)
