"""The size of each block's output and of the gradient that reaches it, over a step's micro-batches."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from normlab.probe.norms import norms, scaled_norm

STREAM_COLUMNS = ("stream_grad_norm", "stream_rms")


class StreamWatch:
    """For one micro-batch. `view` picks the [B, T, D] whose size is measured; the gradient covers all streams."""

    def __init__(self, view: Callable[[Tensor], Tensor], real: Tensor | None) -> None:
        self._view, self._real = view, real
        self._sizes: list[Tensor] = []
        self._gradients: list[Tensor | None] = []

    def __call__(self, stream: Tensor) -> None:
        """Only keeps references: all layers are measured at once."""
        if stream.requires_grad:
            stream.register_hook(partial(self._gradients.__setitem__, len(self._gradients)))
        self._gradients.append(None)
        seen = self._view(stream.detach())
        self._sizes.append(seen if self._real is None else seen.where(self._real[..., None], 0))

    def measure(self) -> Tensor:
        """[layers, 2]: the norms of the gradient and of the stream. Call it after backward."""
        unreached = self._sizes[0].new_zeros(1)
        gradients = [unreached if gradient is None else gradient for gradient in self._gradients]
        return norms(gradients + self._sizes).view(2, -1).T


def stream_columns(micro_batches: Tensor, values: int, loss_scale: Tensor | float) -> Tensor:
    """[layers, STREAM_COLUMNS] from the stacked measures of a step. `values` counts real stream entries."""
    gradient, size = scaled_norm(micro_batches, dim=0).unbind(1)
    return torch.stack([gradient / loss_scale, size / math.sqrt(values)], dim=1)
