"""Logits z become c * tanh(z / c), which stays within c of zero. Gemma 2, arXiv:2408.00118."""

import torch
from torch import Tensor

from normlab.errors import Refused
from normlab.model.attentions.base import Attention, Site
from normlab.model.norms.base import widened


def capped(logits: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(widened(logits) / cap)


class SoftCap(Attention):
    """Caps the logits of another attention."""

    def __init__(self, site: Site, inner: Attention, cap: float) -> None:
        super().__init__(site)
        if inner.overrides("forward"):
            raise Refused(
                f"attention.soft_cap cannot reach the logits of {type(inner).__name__}, which overrides "
                "forward(). Override logits() instead."
            )
        self.inner, self.cap = inner, cap

    def logits(self, q: Tensor, k: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        logits, carried = self.inner.logits(q, k, carried)
        # A key that the inner attention hides stays hidden.
        return torch.where(logits.isneginf(), logits, capped(logits, self.cap)), carried

    def masked(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        return self.inner.masked(logits, allowed)
