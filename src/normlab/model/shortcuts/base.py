"""x + F: the identity shortcut, and the interface of the others. He et al. 2016, arXiv:1603.05027."""

from torch import Tensor

from normlab.model.component import Component
from normlab.model.place import Place


class Shortcut(Component):
    def __init__(self, site: Place) -> None:
        super().__init__()

    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        return skip + update
