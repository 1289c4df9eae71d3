"""The feed-forward branch: no residual add and no norm of the stream."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.init import Linear
from normlab.model.placements.base import Placement
from normlab.model.site import Site


def swiglu(x: Tensor) -> Tensor:
    """Shazeer 2020, arXiv:2002.05202."""
    value, gate = x.chunk(2, dim=-1)
    return value * F.silu(gate)


def relu2(x: Tensor) -> Tensor:
    """So et al. 2021 (Primer), arXiv:2109.08668."""
    return torch.relu_(x).square()


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "relu2": relu2,
    "gelu": F.gelu,
    "swiglu": swiglu,
    "sigmoid": torch.sigmoid,
}


class FeedForward(nn.Module):
    def __init__(self, site: Site, placement: Placement) -> None:
        super().__init__()
        config = site.config
        self.activation, self.dropout = ACTIVATIONS[config.activation], config.dropout
        self.halves = 2 if config.activation == "swiglu" else 1
        self.up = Linear(config.width, self.halves * config.ffn_width, config.bias)
        self.scale = placement.ffn_scale(site, self.halves * config.ffn_width)
        self.inner_norm = placement.inner_norm(site, config.ffn_width)
        self.down = Linear(config.ffn_width, config.width, config.bias)
        self.outer_norm = placement.outer_norm(site)

    def forward(self, x: Tensor) -> Tensor:
        update = self.transform(x)
        if self.outer_norm is not None:
            update = self.outer_norm(update)
        return F.dropout(update, self.dropout, self.training) if self.dropout else update

    def transform(self, x: Tensor) -> Tensor:
        # As a matrix, the product is no view, and ReLU can overwrite it at no cost to autograd.
        hidden = self.up(x.flatten(0, 1))
        hidden = self.activation(hidden if self.scale is None else self.scale(hidden))
        if self.inner_norm is not None:
            hidden = self.inner_norm(hidden.unflatten(0, x.shape[:2]))
        update: Tensor = self.down(hidden).view(x.shape)
        return update

    def matrices(self, gradients: bool = False) -> Iterator[tuple[str, Tensor]]:
        for half in self.up.matrix(gradients).chunk(self.halves):
            yield "ffn_in", half
        yield "ffn_out", self.down.matrix(gradients)
