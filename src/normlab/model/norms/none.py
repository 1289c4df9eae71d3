"""No normalisation: the ablation."""

from torch import Tensor

from normlab.model.norms.base import Norm


class NoNorm(Norm):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return x
