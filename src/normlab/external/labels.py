"""The floor of a user's run, from the labels that its cross-entropy was given."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# A loss may be scaled, cast or added to a penalty after the cross-entropy.
_MOST_NODES = 8
# Micro-batches with unlike numbers of targets are averaged in several ways.
_TOLERANCE, _AGREEING = 0.05, 0.8


class Labels:
    """Reads them from the loss's graph, which holds them whatever they were called and however they were shifted."""

    def __init__(self) -> None:
        self._counts: Tensor | None = None
        self._sum: Tensor | float = 0.0
        self._targets: Tensor | int = 0
        self._agreeing: Tensor | int = 0
        self._steps: Tensor | int = 0
        self._has_one_head = True

    def see(self, result: Any) -> None:
        """Before the backward pass: a loss, or a model's output that may begin with one."""
        if isinstance(result, Mapping):
            result = result.get("loss")
        elif isinstance(result, tuple | list) and result:
            result = result[0]
        if type(result) is not Tensor or result.ndim or (node := _cross_entropy(result)) is None:
            return
        scores, labels = node._saved_self.detach(), node._saved_target
        # Autograd hands back a negative index as an unsigned one.
        ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63
        if self._counts is None:
            self._counts = labels.new_zeros(scores.shape[1], dtype=torch.int64)
        self._has_one_head &= len(self._counts) == scores.shape[1]
        if self._has_one_head:
            real = (labels != ignored).flatten().long()
            self._counts.index_add_(0, labels.flatten() * real, real)
            self._sum = self._sum + F.nll_loss(scores, labels, ignore_index=ignored, reduction="sum").float()
            self._targets = self._targets + real.sum()

    def end_step(self, loss: Tensor) -> None:
        """The floor holds only if the recorded loss is that mean cross-entropy."""
        if isinstance(self._sum, Tensor):
            mean = (self._sum / self._targets).to(loss.device)
            self._agreeing = self._agreeing + torch.isclose(loss, mean, _TOLERANCE, _TOLERANCE).long()
            self._steps = self._steps + mean.isfinite().long()
        self._sum, self._targets = 0.0, 0

    def floor(self) -> float | None:
        """The entropy of the labels so far: the least loss of a model that ignores its input."""
        if self._counts is None or not self._has_one_head or self._agreeing <= _AGREEING * self._steps:
            return None
        counts = self._counts.cpu().double()
        return float(torch.special.entr(counts / counts.sum()).sum())


def _cross_entropy(loss: Tensor) -> Any:
    nodes: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    for place, node in enumerate(nodes):
        if node.name().startswith("NllLoss"):
            return node if node._saved_weight is None and node._saved_self.ndim > 1 else None
        if place == _MOST_NODES:
            break
        nodes += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return None
