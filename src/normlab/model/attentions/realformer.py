"""RealFormer: each block adds its attention scores to those from below. He et al. 2021, arXiv:2012.11747."""

import math

import torch
from torch import Tensor

from normlab.model.attentions.base import Attention, Site
from normlab.model.norms.base import widened


class RealFormer(Attention):
    divisor: Tensor

    def __init__(self, site: Site, mode: str) -> None:
        super().__init__(site)
        divisor = site.layer + 1 if mode == "mean" else 1
        self.register_buffer("divisor", torch.full((1,), float(divisor)), persistent=False)

    def logits(self, q: Tensor, k: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        # What goes up is the plain sum: unmasked, undivided, and too large for fp16 in a deep stack.
        scores = widened(q / math.sqrt(q.shape[-1]) @ k.mT)
        total = scores if carried is None else carried + scores
        return total / self.divisor, total
