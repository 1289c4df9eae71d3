"""The blocks' weight matrices: this rank's part of each, and values of theirs brought together by layer."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from normlab.model.layout import Layout, Matrix
from normlab.probe.norms import norms, short_norm
from normlab.probe.tensors import any_norms, local_gradient, local_part, shard_offset, vector
from normlab.probe.weights import Weights, places


class Matrices:
    """Lists and vectors have one entry for each of `all`."""

    def __init__(self, layout: Layout, weights: Weights, device: torch.device) -> None:
        self._device, self._are_plain = device, weights.are_plain
        self.all = [matrix for block in layout.blocks for matrix in block.matrices]
        self.place = {matrix: index for index, matrix in enumerate(self.all)}
        by_layer = [[self.place[matrix] for matrix in block.matrices] for block in layout.blocks]
        self._places = places(by_layer, len(self.all), device)
        self._owners = vector([weights.place[matrix.parameter] for matrix in self.all], device, torch.int64)
        self._offsets = {m: shard_offset(m.parameter, m.dim) for m in self.all if m.parts > 1}
        self.roles = {
            role: self.where([matrix.role == role for matrix in self.all])
            for role in {matrix.role for matrix in self.all}
        }
        """For each role that occurs, which matrices have it."""
        self.every = self.where([True] * len(self.all))
        # Adam takes a complex entry for two real ones.
        self.entries = vector([m.shape.numel() * (1 + m.parameter.is_complex()) for m in self.all], device)

    def where(self, flags: Sequence[bool]) -> Tensor:
        return vector(flags, self._device, torch.bool)

    def weight(self, matrix: Matrix) -> Tensor:
        """A view of this rank's part. Call it without gradients."""
        return self._cut(matrix, matrix.parameter if self._are_plain else local_part(matrix.parameter))

    def gradient(self, matrix: Matrix) -> Tensor | None:
        held = local_gradient(matrix.parameter)
        return None if held is None else self._cut(matrix, held)

    def norms(self, tensors: Sequence[Tensor | None], factors: Tensor | float) -> Tensor:
        """`factors` has one entry for each parameter."""
        present = [tensor for tensor in tensors if tensor is not None]
        is_simple = self._are_plain and len(present) == len(tensors)
        found = norms(present) if is_simple else any_norms(tensors, self._device)
        return found * (factors[self._owners] if isinstance(factors, Tensor) else factors)

    def norm_by_layer(self, values: Tensor, chosen: Tensor) -> Tensor:
        """[layers], over the chosen matrices; NaN where a layer has none."""
        return short_norm(self._by_layer(values, chosen, 0.0)).where(self.any_by_layer(chosen), math.nan)

    def largest_by_layer(self, values: Tensor, chosen: Tensor) -> Tensor:
        return self._by_layer(values, chosen, -math.inf).amax(1).where(self.any_by_layer(chosen), math.nan)

    def any_by_layer(self, chosen: Tensor) -> Tensor:
        return F.pad(chosen, (0, 1))[self._places].any(1)

    def _by_layer(self, values: Tensor, chosen: Tensor, filler: float) -> Tensor:
        return F.pad(values.where(chosen, filler), (0, 1), value=filler)[self._places]

    def _cut(self, matrix: Matrix, held: Tensor) -> Tensor:
        return matrix.cut(held, self._offsets[matrix]) if matrix.parts > 1 else held
