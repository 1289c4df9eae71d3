"""The norms that a rank takes of its own part of a model's parameters, and their sums by layer."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.layout import Layout
from normlab.probe.norms import norms, scaled_norm, short_norm
from normlab.probe.ranks import Ranks
from normlab.probe.tensors import Columns, any_norms, is_measurable, local_gradient, vector

REST = "norm"
"""The part of a block that is in no branch, as its column's name begins."""


def places(groups: Sequence[Sequence[int]], count: int, device: torch.device) -> Tensor:
    """[groups, longest]: indices into `count` values. Short groups are filled up with the place after the last."""
    longest = max(1, *map(len, groups))
    return torch.tensor([[*group, *[count] * (longest - len(group))] for group in groups], device=device)


class Weights:
    """The number of kernels that it launches does not grow with depth."""

    def __init__(self, layout: Layout, ranks: Ranks) -> None:
        self._device, self._depth = ranks.device, len(layout.blocks)
        parts = [
            {branch.name: branch.parameters for branch in block.branches} | {REST: block.rest}
            for block in layout.blocks
        ]
        self._names = list(dict.fromkeys(name for of_block in parts for name in of_block))
        self._groups = [of_block.get(name, ()) for of_block in parts for name in self._names]
        inside = [p for group in self._groups for p in group]
        self.parameters, self._first_outside = inside + layout.outside, len(inside)
        self.place = {p: index for index, p in enumerate(self.parameters)}
        indices = [[self.place[p] for p in group] for group in self._groups]
        self._places = places(indices, len(self.parameters), self._device).unflatten(0, (self._depth, -1))
        self.factors: Tensor | float = 1.0
        """On each parameter's norm, so that a sum of squares over the ranks counts every entry once."""
        if ranks.sharded:
            self.factors = vector([ranks.share(p) ** 0.5 for p in self.parameters], self._device)
        self.are_plain = all(
            type(p) is nn.Parameter and p.device == self._device and p.numel() and is_measurable(p)
            for p in self.parameters
        )
        """Whether they can be measured as they are. Asking each of thousands at every step takes long."""
        self._trains: list[bool] = []
        self._frozen: Tensor | None = None

    def gradient_norms(self) -> Tensor:
        """One for each of `parameters`, of this rank's part and without `factors`."""
        if self.are_plain:
            gradients = [g for p in self.parameters if (g := p.grad) is not None and not g.is_sparse]
            if len(gradients) == len(self.parameters):
                return norms(gradients)
        return any_norms(list(map(local_gradient, self.parameters)), self._device)

    def totals(self, each: Tensor) -> Columns:
        """Clipping uses the first, so `short_norm`, which rounds differently, would change every clipped run."""
        each = F.pad(each, (0, 1))
        return {"grad_norm": scaled_norm(each), "outer_grad_norm": scaled_norm(each[self._first_outside :])}

    def by_layer(self, each: Tensor) -> tuple[Tensor, Columns]:
        """Of each block, and of each of its parts. NaN where nothing trains: 0 would read as vanished."""
        parts = short_norm(F.pad(each, (0, 1))[self._places])
        whole = short_norm(parts)
        if (frozen := self.frozen()) is not None:
            whole, parts = (
                whole.masked_fill(frozen[:, 0], math.nan),
                parts.masked_fill(frozen[:, 1:], math.nan),
            )
        return whole, dict(zip(self._names, parts.unbind(1), strict=True))

    def frozen(self) -> Tensor | None:
        """[layers, the block and then its parts], or None for all false. A loop may thaw layers one by one."""
        if (trains := [p.requires_grad for p in self.parameters]) != self._trains:
            training = np.array([any(p.requires_grad for p in group) for group in self._groups])
            filled = np.array(list(map(bool, self._groups)))
            idle = ~training.reshape(self._depth, -1).any(1, keepdims=True)
            frozen = np.hstack([idle, idle | (filled & ~training).reshape(self._depth, -1)])
            self._frozen = (
                torch.from_numpy(frozen).to(self._device, non_blocking=True) if frozen.any() else None
            )
            self._trains = trains
        return self._frozen
