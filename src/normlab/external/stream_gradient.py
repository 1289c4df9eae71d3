"""The gradient at a block's output, over however many backward passes a step makes."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from normlab.probe.norms import norms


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

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        # The last parameters get their gradients first.
        self._parameters = list(parameters)[::-1]
        self.had_gradients = False

    def has_happened(self) -> bool:
        had, self.had_gradients = self.had_gradients, any(p.grad is not None for p in self._parameters)
        return had and not self.had_gradients
