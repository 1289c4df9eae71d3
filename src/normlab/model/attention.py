"""The attention branch: no residual add and no norm of the stream."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.attentions.qk_norm import QKNorm
from normlab.model.attentions.standard import Standard
from normlab.model.init import Linear
from normlab.model.placements.base import Placement
from normlab.model.positions import rotate
from normlab.model.precision import scaled
from normlab.model.site import Site, instantiate


class Attention(nn.Module):
    def __init__(self, site: Site, placement: Placement) -> None:
        super().__init__()
        config = site.config
        self.heads, self.dropout = config.heads, config.dropout
        self.qkv = Linear(config.width, 3 * config.width, config.bias)
        self.qk_norm = (
            QKNorm(site, placement.qk_norm_per_head) if config.attention.params.get("qk_norm") else None
        )
        self.qk_scale = placement.query_key_scale(site)
        self.logit_scale = site.parametrization.attention_scale
        self.attend = instantiate(config.attention, Standard, site, without=("qk_norm",))
        self.inner_norm = placement.inner_norm(site, config.width)
        self.out = Linear(config.width, config.width, config.bias)
        self.outer_norm = placement.outer_norm(site)

    def forward(
        self, x: Tensor, rotation: Tensor | None, allowed: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        if self.qk_norm is not None:
            q, k, v = qkv.unbind(2)
            qkv = torch.stack([*self.qk_norm(q, k), v], 2)
        q, k, v = (qkv if rotation is None else rotate(qkv, rotation)).unbind(2)
        if self.qk_scale is not None:
            q, k = self.qk_scale(q, k)
        q = scaled(q, self.logit_scale)
        mixed, carried = self.attend(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), allowed, carried
        )
        mixed = mixed.transpose(1, 2).flatten(2)
        update = self.out(mixed if self.inner_norm is None else self.inner_norm(mixed))
        if self.outer_norm is not None:
            update = self.outer_norm(update)
        return F.dropout(update, self.dropout, self.training) if self.dropout else update, carried

    def matrices(self, gradients: bool = False) -> Iterator[tuple[str, Tensor]]:
        qkv, out = self.qkv.matrix(gradients), self.out.matrix(gradients)
        yield from zip(("query", "key", "value", "out"), (*qkv.chunk(3), out), strict=True)
