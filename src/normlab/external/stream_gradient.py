"""The gradient at a block's output, over however many backward passes a step makes."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from normlab.probe.norms import norms
from normlab.probe.tensors import local_gradient


def graph_is_kept() -> bool:
    """Whether a backward pass with retain_graph=True is running. PyTorch has no public way to tell."""
    return torch._C._current_graph_task_id() != -1 and torch._C._autograd._get_current_graph_task_keep_graph()


class StreamGradient:
    """Of one call of one block."""

    def __init__(self) -> None:
        self.norm: Tensor | None = None
        self.is_partial = False
        """Whether it stems from autograd.grad or backward(inputs=...), as a gradient penalty's does."""
        self.is_unknown = graph_is_kept()
        """Reentrant checkpointing makes new calls for each backward pass, so their sum cannot be formed."""
        self._sum: Tensor | None = None

    def add(self, gradient: Tensor) -> None:
        is_partial = not torch.autograd._is_checkpoint_valid()
        if is_partial and self.norm is not None and not self.is_partial:
            return
        gradient = gradient.detach()
        if self._sum is not None:
            gradient = self._sum + gradient
        # The norm of a sum needs its terms, but only a graph that is kept can add another.
        self._sum = gradient.clone() if graph_is_kept() and not is_partial else None
        self.norm, self.is_partial = norms([gradient])[0], is_partial
        if self.is_unknown:
            self.norm = self.norm * math.nan

    def clear(self) -> None:
        self.norm = self._sum = None


class ZeroGradWatch:
    """Notices zero_grad() between two backward passes, as when a GAN's discriminator drops the generator's."""

    def __init__(self, model: nn.Module, blocks: Iterable[nn.Module]) -> None:
        self._everywhere = list(model.parameters())
        # Not the head's, which the next pass has filled again by the time that it reaches a block.
        self._in_blocks = [p for block in blocks for p in block.parameters()]
        self._pass = -1
        self._filled: list[Any] = []
        self._version = 0

    def can_learn(self) -> bool:
        """False while a loop has frozen the whole model, to send another network's gradient through it."""
        return any(p.requires_grad for p in self._everywhere)

    def reset(self) -> None:
        self._filled = []

    def has_happened(self) -> bool:
        """Call from a hook of a backward pass. Only the first call of a pass can say yes."""
        earlier, self._pass = self._pass, torch._C._current_graph_task_id()
        if earlier == self._pass:
            return False
        torch.autograd.Variable._execution_engine.queue_callback(self._remember)
        filled, self._filled = self._filled, []
        # Looking for zeros waits for the device, so it is done only if something has written to the gradients.
        if not filled or (filled[0].grad is not None and filled[0].grad._version == self._version):
            return False
        return not any(gradient is not None and gradient.any() for gradient in map(local_gradient, filled))

    def _remember(self) -> None:
        """At the end of a pass."""
        for parameters in (self._in_blocks, self._everywhere):
            if filled := {p: p.grad._version for p in parameters if p.grad is not None}:
                self._filled, self._version = list(filled), next(iter(filled.values()))
                return
