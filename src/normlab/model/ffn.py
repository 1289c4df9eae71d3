"""down(activation(up(x))): the dense feed-forward branch, and the base of the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.branch import Branch
from normlab.model.init import Linear
from normlab.model.placements.base import Placement
from normlab.model.site import Site, instantiate
from normlab.model.stream import Context


def swiglu(x: Tensor) -> Tensor:
    """Shazeer 2020, arXiv:2002.05202."""
    value, gate = x.chunk(2, dim=-1)
    return value * F.silu(gate)


def relu2(x: Tensor) -> Tensor:
    """So et al. 2021 (Primer), arXiv:2109.08668."""
    return torch.relu(x).square()


def gelu_tanh(x: Tensor) -> Tensor:
    """The approximation that GPT-2 was trained with."""
    return F.gelu(x, approximate="tanh")


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "relu2": relu2,
    "gelu": F.gelu,
    "gelu_tanh": gelu_tanh,
    "swiglu": swiglu,
    "sigmoid": torch.sigmoid,
}


@dataclass(frozen=True, kw_only=True)
class FeedForwardSite(Site):
    placement: Placement
    """It may put modules of its own inside the branch."""


class FeedForward(Branch):
    """One per block, built as `FeedForward(site, **parameters)`. Override `activate` or `forward`."""

    def __init__(self, site: FeedForwardSite, gated: bool | None = None, copies: int = 1) -> None:
        """With `gated`, `up` gives a value and a gate, side by side. By default only SwiGLU is gated.

        Each layer holds the matrices of so many `copies` of the FFN, one above the other.
        """
        super().__init__()
        config, placement, hidden = site.config, site.placement, site.config.ffn_width
        self.activation, self.dropout = ACTIVATIONS[config.activation], config.dropout
        self.halves = 2 if (config.activation == "swiglu" if gated is None else gated) else 1
        self.copies = copies
        self.up = Linear(site.width, copies * self.halves * hidden, config.bias)
        self.scale = placement.ffn_scale(site, self.halves * hidden)
        self.inner_norm = placement.inner_norm(site, hidden)
        self.down = Linear(hidden, copies * site.width, config.bias)
        self.outer_norm = placement.outer_norm(site)

    def forward(self, x: Tensor) -> Tensor:
        """A subclass may return a pair: the output, and an auxiliary loss for each token, [B, T]."""
        return self.contract(self.activate(self.expand(x)))

    def expand(self, x: Tensor) -> Tensor:
        """[B, T, D] to [B, T, hidden], or to twice that width if gated."""
        hidden: Tensor = self.up(x)
        return hidden if self.scale is None else self.scale(hidden.flatten(0, -2)).view(hidden.shape)

    def activate(self, hidden: Tensor) -> Tensor:
        return self.activation(hidden)

    def contract(self, hidden: Tensor) -> Tensor:
        """[B, T, hidden] to [B, T, D]."""
        output: Tensor = self.down(hidden if self.inner_norm is None else self.inner_norm(hidden))
        return output

    def update(self, x: Tensor, context: Context) -> tuple[Tensor, Context]:
        output = self(x)
        if isinstance(output, tuple):
            output, loss = output
            context = context._replace(loss=loss if context.loss is None else context.loss + loss)
        return self.finish(output), context

    def linears(self) -> Iterator[tuple[nn.Linear, tuple[str, ...]]]:
        yield self.up, ("ffn_in",) * self.halves * self.copies
        yield self.down, ("ffn_out",) * self.copies


def build_ffn(site: Site, placement: Placement) -> FeedForward:
    own = FeedForwardSite(site.config, site.layer, site.sublayer, site.batch, site.used, placement=placement)
    return instantiate(site.config.ffn, FeedForward, own)
