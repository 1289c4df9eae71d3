"""What a user's run shows beyond its columns. It goes into the summary whenever the record is flushed."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.first_broken import FirstBroken
from normlab.external.hooks import guarded_hooks
from normlab.external.labels import Labels
from normlab.external.left_out import LeftOut
from normlab.external.stop import BatchKeeper
from normlab.probe.notes import Notes
from normlab.runs.summary import BrokenModule, Summary

_NO_FLOOR = "No floor is derived from the labels"
_NO_MODULE = "The first module that is not finite cannot be named"
_NO_BATCH = "The evidence will lack its batch"
_HALF = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Facts:
    def __init__(self, model: nn.Module, notes: Notes, hooked: bool, wants_floor: bool, stop: bool) -> None:
        self.left_out, self.batches = LeftOut(model), BatchKeeper(model)
        self._labels = Labels() if wants_floor else None
        self._first_broken = FirstBroken(model, guarded_hooks(notes, _NO_MODULE)) if hooked else None
        self._handles = list(self._first_broken.handles) if self._first_broken else []
        self._waiting: list[tuple[int, Tensor, Tensor]] = []
        self._broken: BrokenModule | None = None
        self.see_loss: Callable[[Any], None] = guarded_hooks(notes, _NO_FLOOR)(self._see_loss)
        """For a loss that the model does not return itself, before its backward pass."""
        self.see_batch: Callable[..., None] = guarded_hooks(notes, _NO_BATCH)(self.batches.see)
        if hooked and wants_floor:
            on_result = guarded_hooks(notes, _NO_FLOOR)(lambda _, __, result: self._see_loss(result))
            self._handles.append(model.register_forward_hook(on_result))
        if hooked and stop:
            self._handles.append(model.register_forward_pre_hook(self.see_batch, with_kwargs=True))

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        self.batches.calls.clear()

    def withdraw_floor(self) -> None:
        self._labels = None

    def end_step(self, step: int, loss: Tensor) -> None:
        if self._labels:
            self._labels.end_step(loss)
        if self._first_broken and (taken := self._first_broken.take()) is not None and not self._broken:
            self._waiting.append((step, loss, taken))

    def summary(self, step: int) -> Summary:
        """This waits for the device."""
        waiting, self._waiting = self._waiting, []
        for at, loss, taken in waiting:
            # Under a finite loss, an infinity is a mask or the like.
            if self._first_broken and not self._broken and not loss.isfinite():
                self._broken = self._first_broken.describe(taken, at)
        found: Summary = {"not_updated": self.left_out.names(step)}
        if self._broken:
            found["non_finite_module"] = self._broken
        if self._labels:
            floor = self._labels.floor()
            found |= {"floor_loss": floor, "floor_from_labels": floor is not None}
        return found

    def _see_loss(self, result: Any) -> None:
        if self._labels:
            self._labels.see(result)


def structure(model: nn.Module, block_names: Sequence[str]) -> Summary:
    """Blocks with one parent are a stack, unless they alternate with others, as attentions do with FFNs."""
    parents = [name.rpartition(".")[0] for name in block_names]
    runs = [(parent, list(layers)) for parent, layers in groupby(range(len(parents)), parents.__getitem__)]
    found: Summary = {"blocks": list(block_names), "parameters": sum(p.numel() for p in model.parameters())}
    if len(runs) == len(set(parents)) > 1 and all(len(layers) > 1 for _, layers in runs):
        found["stacks"] = dict(runs)
    if half := [_HALF[p.dtype] for p in model.parameters() if p.requires_grad and p.dtype in _HALF]:
        found["weights_precision"] = half[0]
    return found
