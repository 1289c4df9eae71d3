"""Queries and keys normalised before the rotation.

Per head it is LayerNorm without bias, the gains shared by the heads (Wortsman et al. 2023, arXiv:2309.14322).
Otherwise it is RMSNorm over the whole projection (OLMo 2, arXiv:2501.00656).
"""

import torch
from torch import Tensor, nn

from normlab.model.norms.base import Norm
from normlab.model.norms.rmsnorm import RMSNorm
from normlab.model.site import Site

EPS = 1e-6


class GainOnlyLayerNorm(Norm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.shape, self.eps = (width,), eps
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x.to(self.weight.dtype), self.shape, self.weight, None, self.eps).to(x.dtype)


class QKNorm(nn.Module):
    def __init__(self, site: Site, per_head: bool, kv_heads: int) -> None:
        super().__init__()
        self.per_head, head_width = per_head, site.width // site.heads
        kind = GainOnlyLayerNorm if per_head else RMSNorm
        self.query = kind(head_width if per_head else site.width, EPS)
        self.key = kind(head_width if per_head else kv_heads * head_width, EPS)

    def forward(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Both are [B, T, heads, d_h]."""
        if self.per_head:
            return self.query(q), self.key(k)
        return self.query(q.flatten(2)).view(q.shape), self.key(k.flatten(2)).view(k.shape)
