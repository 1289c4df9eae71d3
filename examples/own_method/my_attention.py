"""An attention that normlab does not ship."""

import torch
from torch import nn

import normlab


class Nearby(normlab.Attention):
    """Each head's logits fall with the distance to the key, at a slope that it learns."""

    def __init__(self, site, slope):
        super().__init__(site)
        self.slopes = nn.Parameter(torch.full((site.heads,), float(slope)))

    def logits(self, q, k, carried):
        logits, carried = super().logits(q, k, carried)
        positions = torch.arange(k.shape[2], device=k.device)
        distance = (positions[:, None] - positions).abs()
        self.record("slope", self.slopes)  # a column of run.layers
        return logits - self.slopes[:, None, None] * distance, carried
