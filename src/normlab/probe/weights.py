"""How the probes reach a model's weights, of which a rank may hold only a part."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from torch import Tensor, nn

from normlab.model.block import Block
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.model.roles import probe_groups
from normlab.probe.gradients import GradientNorms
from normlab.probe.norms import norms


class Weights:
    """All of them are in this process. A subclass may hold some rows of each matrix; every rank then calls alike."""

    def __init__(self, model: Encoder) -> None:
        self.model = model
        self.blocks = [block for block in model.blocks if isinstance(block, Block)]
        self.shapes = [[(role, matrix.to("meta")) for role, matrix in b.matrices()] for b in self.blocks]
        """Each block's (role, matrix) pairs, without their values."""

    def gradient_norms(self) -> GradientNorms:
        layers, outside = probe_groups(layout_of(self.model))
        parts = [[list(map(self._counted, part)) for part in layer] for layer in layers]
        return GradientNorms(parts, list(map(self._counted, outside)), self.norms)

    def _counted(self, parameter: nn.Parameter) -> nn.Parameter:
        """The part whose gradient this process adds to the parameter's norm."""
        return parameter

    def held_matrices(self, gradients: bool = False) -> list[Tensor]:
        """The rows that this process holds of the blocks' matrices, in the order of `shapes`."""
        return [matrix for block in self.blocks for _, matrix in block.matrices(gradients)]

    def whole_matrices(self) -> Iterator[Tensor]:
        """Keep only a few at a time."""
        return iter(self.held)

    @cached_property
    def held(self) -> list[Tensor]:
        """`held_matrices()`, taken once. They are views, so ask only after the optimiser has moved the weights."""
        return self.held_matrices()

    def norms(self, held: Sequence[Tensor]) -> Tensor:
        """The norms of whole tensors, from the part of each that this process holds."""
        return norms(held)
