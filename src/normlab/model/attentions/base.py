"""What every attention is: plain scaled dot-product attention, with a hook before, inside and after it."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from normlab.model.component import Component
from normlab.model.site import Site

__all__ = ["Attention", "Site"]


class Attention(Component):
    """One per block, built as `Attention(site, **parameters)`. Override `inputs`, `logits` or `output`."""

    def __init__(self, site: Site, fused: bool = True) -> None:
        super().__init__()
        # PyTorch's fused kernel computes its own logits, and would ignore a subclass's.
        self.fused = fused and not (self.overrides("logits") or self.overrides("masked"))
        self.causal = site.config.causal
        self.dropout = site.config.dropout

    def inputs(
        self, q: Tensor, k: Tensor, v: Tensor, x: Tensor, kept: Any
    ) -> tuple[Tensor, Tensor, Tensor, Any]:
        """Queries, keys and values, [B, T, heads, d_h], after QK-norm and before the rotation.

        `x` is the branch's input. `kept` is the last result of the block below, and None in the first.
        """
        return q, k, v, None

    def logits(self, q: Tensor, k: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What the softmax sees before masking, [B, heads, T, T], from rotated q and k of [B, heads, T, d_h].

        `carried` is the second result of the block below, and None in the first.
        """
        return q @ k.mT / math.sqrt(q.shape[-1]), None

    def output(self, heads: Tensor, x: Tensor) -> Tensor:
        """The heads' output, [B, T, heads, d_h], before the output matrix. `x` is the branch's input."""
        return heads

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, allowed: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Tensors are [B, heads, T, d_h]. `allowed` is [B, 1, T, T], or None when nothing is padded."""
        dropout = self.dropout if self.training else 0.0
        if self.fused:
            causal = self.causal and allowed is None
            return F.scaled_dot_product_attention(q, k, v, allowed, dropout, causal), None
        logits, carried = self.logits(q, k, carried)
        weights = F.dropout(self.masked(logits, allowed).softmax(-1), dropout, self.training)
        return weights.to(v.dtype) @ v, carried

    def masked(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        if allowed is None and self.causal:
            allowed = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril()
        return logits if allowed is None else logits.masked_fill(~allowed, -math.inf)

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Attention, method)
