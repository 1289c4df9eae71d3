"""Gated attention: the heads' output times sigmoid(W x), one gate a feature. Qiu et al. 2025, arXiv:2505.06708."""

import torch
from torch import Tensor

from normlab.model.attentions.base import Attention, Site


class Gate(Attention):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.linear = site.linear("attention_gate", bias=False)

    def output(self, heads: Tensor, x: Tensor) -> Tensor:
        gate = torch.sigmoid(self.linear(x))
        self.record("attn_gate", gate)
        return heads * gate.view(heads.shape)
