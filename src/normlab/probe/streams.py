"""The size of each block's output and of the gradient that reaches it, over a step's micro-batches."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from normlab.probe.norms import norms, scaled_norm

STREAM_COLUMNS = ("stream_grad_norm", "stream_rms")


class StreamWatch:
    """`view` picks the [B, T, D] whose size is measured. The gradient covers all of a block's streams."""

    def __init__(self, view: Callable[[Tensor], Tensor]) -> None:
        self._view = view
        self._real: Tensor | None = None
        self._sizes: list[Tensor] = []
        self._gradients: list[Tensor | None] = []
        self._micro_batches: list[Tensor] = []

    def begin(self, real: Tensor | None) -> None:
        self._real, self._sizes, self._gradients = real, [], []

    def __call__(self, stream: Tensor) -> None:
        """Only keeps references: all layers are measured at once in `end`."""
        if stream.requires_grad:
            stream.register_hook(partial(self._gradients.__setitem__, len(self._gradients)))
        self._gradients.append(None)
        seen = self._view(stream.detach())
        self._sizes.append(seen if self._real is None else seen.where(self._real[..., None], 0))

    def end(self) -> None:
        """Call after the micro-batch's backward."""
        unreached = self._sizes[0].new_zeros(1)
        gradients = [unreached if gradient is None else gradient for gradient in self._gradients]
        self._micro_batches.append(norms(gradients + self._sizes).view(2, -1).T)
        self.begin(None)

    def collect(self, gather: Callable[[Tensor], Tensor], values: int, loss_scale: Tensor | float) -> Tensor:
        """[layers, STREAM_COLUMNS]. `gather` joins the ranks along dim 0; `values` counts real stream entries."""
        gradient, size = scaled_norm(gather(torch.stack(self._micro_batches)), dim=0).unbind(1)
        self._micro_batches = []
        return torch.stack([gradient / loss_scale, size / math.sqrt(values)], dim=1)
