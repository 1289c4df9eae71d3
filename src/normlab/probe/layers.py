"""What a statistic is given. Iterate over it for one layer at a time, as copies that are safe to change.

Its attributes hold all its layers at once, which is faster in a deep model.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from normlab.model.layout import Layout, Matrix
from normlab.probe.activations import without_padding
from normlab.probe.matrices import Matrices
from normlab.probe.ranks import Ranks
from normlab.probe.tensors import Columns
from normlab.probe.weights import Weights

Layer = TypeVar("Layer")


class Layers(Generic[Layer]):
    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        self.modules, self.device = modules, device
        self.known: dict[object, Any] = {}
        """The results of `shared` work."""

    def __len__(self) -> int:
        return len(self.modules)

    def __iter__(self) -> Iterator[Layer]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Layer:
        raise NotImplementedError


@dataclass(frozen=True)
class ForwardLayer:
    module: nn.Module
    input: Tensor
    output: Tensor
    """Both are [tokens, D], without padding."""


class ForwardLayers(Layers[ForwardLayer]):
    """Some of the blocks in one pass. `inputs` and `outputs` are [layers, B, T, D], and zero at padding."""

    def __init__(
        self, modules: Sequence[nn.Module], inputs: Tensor, outputs: Tensor, real: Tensor | None
    ) -> None:
        super().__init__(modules, outputs.device)
        self.inputs, self.outputs = without_padding(inputs, real), without_padding(outputs, real)
        self.real = outputs.new_ones(outputs.shape[1:3], dtype=torch.bool) if real is None else real

    def __getitem__(self, index: int) -> ForwardLayer:
        return ForwardLayer(
            self.modules[index], self.inputs[index][self.real], self.outputs[index][self.real]
        )


@dataclass(frozen=True)
class AttentionLayer:
    module: nn.Module
    logits: Tensor
    """[real queries, heads, keys], with -inf at hidden keys."""


class AttentionLayers(Layers[AttentionLayer]):
    """`logits` is [layers, B, heads, queries, keys], and `real` is [B, queries] or None."""

    def __init__(self, modules: Sequence[nn.Module], logits: Tensor, real: Tensor | None) -> None:
        super().__init__(modules, logits.device)
        self.logits, self.real = logits, real

    def __getitem__(self, index: int) -> AttentionLayer:
        by_query = self.logits[index].transpose(1, 2)
        sees_a_key = (by_query != -math.inf).any(-1).all(-1)
        return AttentionLayer(
            self.modules[index], by_query[sees_a_key if self.real is None else sees_a_key & self.real]
        )


@dataclass(frozen=True)
class StepMatrix:
    """Each tensor is fetched when it is asked for, and is whole even where the model is sharded."""

    _layers: "StepLayers"
    _matrix: Matrix

    @property
    def role(self) -> str:
        return self._matrix.role

    @property
    def weight(self) -> Tensor:
        return self._whole(self._layers.matrices.weight(self._matrix)).clone()

    @property
    def gradient(self) -> Tensor:
        """Unscaled and before clipping."""
        layers, scales = self._layers, self._layers.scales
        if layers.changes is not None:
            raise AttributeError("the gradient is gone after the update; keep it in before_update()")
        if (held := layers.matrices.gradient(self._matrix)) is None:
            return self.weight.zero_()
        scale = scales[layers.weights.place[self._matrix.parameter]] if isinstance(scales, Tensor) else scales
        return self._whole(held) / scale

    @property
    def update(self) -> Tensor:
        """The weight after the step minus the weight before it."""
        if self._layers.changes is None:
            raise AttributeError('the update is known only with when="update"')
        held = self._layers.changes.get(self._matrix)
        return self.weight.zero_() if held is None else -self._whole(held)

    def _whole(self, held: Tensor) -> Tensor:
        if not self._layers.ranks.can_join:
            raise AttributeError("Probe does not gather the matrices of a sharded model")
        return self._layers.ranks.whole(self._matrix, held)


@dataclass(frozen=True)
class StepLayer:
    module: nn.Module
    matrices: list[StepMatrix]


@dataclass(eq=False)
class StepLayers(Layers[StepLayer]):
    """All the blocks in one step. Its norms are those of whole tensors, over all ranks."""

    layout: Layout
    weights: Weights
    matrices: Matrices
    ranks: Ranks
    norms: Columns
    """`gradients` for each parameter; `matrix_gradients`, `matrix_sizes` and `matrix_changes` for each matrix."""
    streams: Columns
    """[layers] for each of the stream's vectors that was measured; see streams.py."""
    scales: Tensor | float = 1.0
    """The factor that each parameter's gradient still carries."""
    eps: Mapping[nn.Parameter, float] = field(default_factory=dict)
    """Of the parameters that an optimiser like Adam trains."""
    loss: Callable[[], Tensor] | None = None
    """The loss on the step's first micro-batch with the weights as they are now. None under Probe."""
    changes: Mapping[Matrix, Tensor] | None = None
    """After the update: this rank's part of each trained matrix, before minus after."""

    def __post_init__(self) -> None:
        super().__init__([block.module for block in self.layout.blocks], self.ranks.device)

    @property
    def model(self) -> nn.Module:
        return self.layout.model

    @cached_property
    def trained(self) -> Tensor:
        """Which of the matrices train."""
        return self.matrices.where([matrix.parameter.requires_grad for matrix in self.matrices.all])

    def __getitem__(self, index: int) -> StepLayer:
        block = self.layout.blocks[index]
        return StepLayer(block.module, [StepMatrix(self, matrix) for matrix in block.matrices])
