"""The size of each block's output and of the gradient that reaches it, over a step's micro-batches."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from normlab.kernels.program import Call, block_that_made
from normlab.model.placements.base import Placement
from normlab.model.stream import Stream, current
from normlab.probe.norms import norms, short_norm
from normlab.probe.notes import Notes, lacking
from normlab.probe.tensors import Columns

_FAILED = lacking("the stream's size and gradient")
# What is measured of each block's output, and how the values of micro-batches or ranks make one.
STREAM_VECTORS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "size": short_norm,
    "gradient": short_norm,
    "largest": torch.amax,
    # How many real entries it has, and how often the block has run.
    "values": torch.sum,
    "calls": torch.sum,
}


def combined(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: STREAM_VECTORS[name](torch.stack([part[name] for part in parts]), 0) for name in parts[0]}


def kernel_sees_all(view: Callable[[Stream], Tensor], real: Tensor | None) -> bool:
    """A block's kernel measures the stream itself, but knows of no padding and no view."""
    return real is None and getattr(view, "__func__", None) is Placement.view


class StreamWatch:
    """For one micro-batch. `view` picks the [B, T, D] whose size is measured.

    The gradient covers all of several streams, but of a tuple only the current state. The largest entry
    is looked for only where `detailed`.
    """

    def __init__(self, view: Callable[[Stream], Tensor], real: Tensor | None, detailed: bool = False) -> None:
        self._view, self._real = view, real
        self._kept: list[Stream] | None = [] if detailed else None
        self._sees_all = kernel_sees_all(view, real)
        self._layers: list[Stream | Call] = []
        self._shape = torch.Size()

    def __call__(self, stream: Stream) -> None:
        """All layers are measured at once, later. A hook would have backward wait for the interpreter."""
        state = current(stream)
        self._shape = state.shape
        if self._kept is not None:
            self._kept.append(stream)
        if (call := block_that_made(state)) and self._sees_all:
            self._layers.append(call)
            return
        if state.requires_grad:
            state.retain_grad()
        self._layers.append(stream)

    @torch.no_grad()
    def measure(self, notes: Notes, loss_scale: Tensor | float = 1.0) -> Columns:
        """STREAM_VECTORS, but for the calls. Call it after backward."""
        gradient, size = self._norms(notes).unbind(1)
        values = self._shape[-3:].numel() if self._real is None else self._real.sum() * self._shape[-1]
        found = {"size": size, "gradient": gradient / loss_scale, "values": torch.zeros_like(size) + values}
        if self._kept:
            found["largest"] = torch.full_like(size, math.nan)
            with notes.guard(_FAILED):
                found["largest"] = torch.stack([self._seen(one).abs().amax() for one in self._kept]).float()
        return found

    def _norms(self, notes: Notes) -> Tensor:
        """[layers, 2]: of the gradient and of the stream."""
        streams = {index: one for index, one in enumerate(self._layers) if not isinstance(one, Call)}
        if len(streams) == len(self._layers):
            return self._measure(list(streams.values()), notes)
        squares = b"".join(one.squares if isinstance(one, Call) else bytes(16) for one in self._layers)
        table = torch.from_numpy(np.sqrt(np.frombuffer(squares))).float().view(-1, 2)
        if streams:
            table[list(streams)] = self._measure(list(streams.values()), notes)
        return table

    def _measure(self, streams: list[Stream], notes: Notes) -> Tensor:
        outputs = [current(stream) for stream in streams]
        unreached = outputs[0].new_zeros(1)
        gradients = [unreached if output.grad is None else output.grad for output in outputs]
        with notes.guard(_FAILED):
            return norms(gradients + list(map(self._seen, streams))).view(2, -1).T
        return unreached.new_full((len(outputs), 2), math.nan)

    def _seen(self, stream: Stream) -> Tensor:
        seen = self._view(stream)
        return seen if self._real is None else seen.where(self._real[..., None], 0)
