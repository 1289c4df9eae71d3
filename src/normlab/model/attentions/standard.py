"""softmax(Q K^T / sqrt(d_h)) V, by default in PyTorch's fused kernel. Vaswani et al. 2017, arXiv:1706.03762."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.site import Site


class Standard(nn.Module):
    """Tensors are [B, heads, T, d_h]. `allowed` is [B, 1, T, T], or None when nothing is padded.

    `carried` is whatever the block below passed up beside the stream.
    """

    def __init__(self, site: Site, fused: bool = True) -> None:
        super().__init__()
        self.fused = fused
        self.causal = site.config.objective == "clm"
        self.dropout = site.config.dropout

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, allowed: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        dropout = self.dropout if self.training else 0.0
        if self.fused:
            causal = self.causal and allowed is None
            return F.scaled_dot_product_attention(q, k, v, allowed, dropout, causal), None
        logits, carried = self.logits(q, k, carried)
        weights = F.dropout(self.masked(logits, allowed).softmax(-1), dropout, self.training)
        return weights.to(v.dtype) @ v, carried

    def logits(self, q: Tensor, k: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What the softmax sees before masking, and what goes up to the next block."""
        return q @ k.mT / math.sqrt(q.shape[-1]), None

    def masked(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        if allowed is None and self.causal:
            allowed = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril()
        return logits if allowed is None else logits.masked_fill(~allowed, -math.inf)
