"""Each token's features standardised in contiguous groups. Wu and He 2018, arXiv:1803.08494."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.errors import Refused
from normlab.model.norms.base import Norm

# A group of one feature gives only its bias, and a group of two only signs.
SMALLEST_GROUP = 4


class GroupNorm(Norm):
    def __init__(self, width: int, groups: int, eps: float) -> None:
        super().__init__()
        if not groups or width % groups or width // groups < SMALLEST_GROUP:
            fitting = [str(g) for g in range(1, width // SMALLEST_GROUP + 1) if width % g == 0]
            raise Refused(
                f"norm.groups={groups} does not split {width} features into equal groups of at least "
                f"{SMALLEST_GROUP}. " + (f"Choices: {', '.join(fitting)}." if fitting else "Raise width.")
            )
        self.groups, self.eps = groups, eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        # Not F.group_norm, which is built for images: given [B, D, T] it would pool over the tokens.
        grouped = x.to(self.weight.dtype).unflatten(-1, (self.groups, -1))
        standard = F.layer_norm(grouped, grouped.shape[-1:], eps=self.eps).flatten(-2)
        return torch.addcmul(self.bias, standard, self.weight).to(x.dtype)
