"""The size of each block's output and of the gradient that reaches it, over a step's micro-batches."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from normlab.kernels.library import Call, block_that_made
from normlab.model.placements.base import Placement
from normlab.model.stream import Stream, current
from normlab.probe.failures import Failures
from normlab.probe.norms import norms, short_norm

STREAM_COLUMNS = ("stream_grad_norm", "stream_rms")


def kernel_sees_all(view: Callable[[Stream], Tensor], real: Tensor | None) -> bool:
    """A block's kernel measures the stream itself, but knows of no padding and no view."""
    return real is None and getattr(view, "__func__", None) is Placement.view


class StreamWatch:
    """For one micro-batch. `view` picks the [B, T, D] whose size is measured.

    The gradient covers all of several streams, but of a tuple only the current state.
    """

    def __init__(self, view: Callable[[Stream], Tensor], real: Tensor | None) -> None:
        self._view, self._real = view, real
        self._sees_all = kernel_sees_all(view, real)
        self._layers: list[Stream | Call] = []

    def __call__(self, stream: Stream) -> None:
        """All layers are measured at once, later. A hook would have backward wait for the interpreter."""
        state = current(stream)
        if (call := block_that_made(state)) and self._sees_all:
            self._layers.append(call)
            return
        if state.requires_grad:
            state.retain_grad()
        self._layers.append(stream)

    @torch.no_grad()
    def measure(self, failures: Failures | None = None) -> Tensor:
        """[layers, 2]: the norms of the gradient and of the stream. Call it after backward."""
        streams = {index: one for index, one in enumerate(self._layers) if not isinstance(one, Call)}
        if len(streams) == len(self._layers):
            return self._measure(list(streams.values()), failures)
        squares = b"".join(one.squares if isinstance(one, Call) else bytes(16) for one in self._layers)
        table = torch.from_numpy(np.sqrt(np.frombuffer(squares)).astype(np.float32).reshape(-1, 2))
        if streams:
            table[list(streams)] = self._measure(list(streams.values()), failures)
        return table

    def _measure(self, streams: list[Stream], failures: Failures | None) -> Tensor:
        outputs = [current(stream) for stream in streams]
        unreached = outputs[0].new_zeros(1)
        gradients = [unreached if output.grad is None else output.grad for output in outputs]
        with (failures or Failures())("the stream's size and gradient"):
            sizes = [self._view(stream) for stream in streams]
            if self._real is not None:
                sizes = [seen.where(self._real[..., None], 0) for seen in sizes]
            return norms(gradients + sizes).view(2, -1).T
        return unreached.new_full((len(outputs), 2), math.nan)


def stream_columns(micro_batches: Tensor, values: int, loss_scale: Tensor | float) -> Tensor:
    """[layers, STREAM_COLUMNS] from the stacked measures of a step. `values` counts real stream entries."""
    gradient, size = short_norm(micro_batches, dim=0).unbind(1)
    return torch.stack([gradient / loss_scale, size / math.sqrt(values)], dim=1)
