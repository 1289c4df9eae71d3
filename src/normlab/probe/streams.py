"""The size of each block's output and of the gradient that reaches it, over a step's micro-batches."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from normlab.probe.norms import norms, scaled_norm

STREAM_COLUMNS = ("stream_grad_norm", "stream_rms")


class StreamWatch:
    """For one micro-batch. `view` picks the [B, T, D] whose size is measured; the gradient covers all streams."""

    def __init__(self, view: Callable[[Tensor], Tensor], real: Tensor | None) -> None:
        self._view, self._real = view, real
        self._streams: list[Tensor] = []

    def __call__(self, stream: Tensor) -> None:
        """All layers are measured at once, later. A hook would have backward wait for the interpreter."""
        if stream.requires_grad:
            stream.retain_grad()
        self._streams.append(stream)

    @torch.no_grad()
    def measure(self) -> Tensor:
        """[layers, 2]: the norms of the gradient and of the stream. Call it after backward."""
        unreached = self._streams[0].new_zeros(1)
        gradients = [unreached if stream.grad is None else stream.grad for stream in self._streams]
        sizes = [self._view(stream) for stream in self._streams]
        if self._real is not None:
            sizes = [seen.where(self._real[..., None], 0) for seen in sizes]
        return norms(gradients + sizes).view(2, -1).T


def stream_columns(micro_batches: Tensor, values: int, loss_scale: Tensor | float) -> Tensor:
    """[layers, STREAM_COLUMNS] from the stacked measures of a step. `values` counts real stream entries."""
    gradient, size = scaled_norm(micro_batches, dim=0).unbind(1)
    return torch.stack([gradient / loss_scale, size / math.sqrt(values)], dim=1)
