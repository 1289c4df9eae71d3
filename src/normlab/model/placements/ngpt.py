"""nGPT: unit(h + |a| * (unit(F(h)) - h)), on the unit sphere. Loshchilov et al. 2024, arXiv:2410.01131."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.norms.base import unit
from normlab.model.placements.base import Connection, Placement, Site


class Scale(nn.Module):
    """A learned vector that starts at `init` but is stored at `stored`, which sets how fast Adam moves it."""

    def __init__(self, size: int, init: float, stored: float) -> None:
        super().__init__()
        self.factor = init / stored
        self.weight = nn.Parameter(torch.full((size,), stored))

    def value(self) -> Tensor:
        return self.weight * self.factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.value()


class QueryKeyScale(nn.Module):
    def __init__(self, site: Site) -> None:
        super().__init__()
        # Attention divides by sqrt(d_h) where nGPT multiplies, so q and k each carry one more such factor.
        self.scale = Scale(site.width, math.sqrt(site.width // site.heads), site.width**-0.5)

    def forward(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        scale = self.scale.value().view(q.shape[-2:])
        return (unit(q) * scale).to(q.dtype), (unit(k) * scale).to(k.dtype)


class NGPTConnection(Connection):
    def __init__(self, site: Site, alpha: float) -> None:
        super().__init__()
        self.alpha = Scale(site.width, alpha, site.width**-0.5)

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        return unit(stream + self.alpha.value().abs() * (unit(update) - stream))


class NGPT(Placement):
    def __init__(self, site: Site, alpha: float, logit_scale: float | None) -> None:
        super().__init__(site)
        self.alpha = alpha
        # s_z grows by its initial value * lr * sqrt(width) a step. This keeps the pace of the paper's width.
        self.first_logit_scale = logit_scale or max(1.0, math.sqrt(1024 / site.width))
        self.sinusoid_scale = math.sqrt(2 / site.width)

    def connection(self, site: Site) -> Connection:
        return NGPTConnection(site, self.alpha)

    def enter(self, embedded: Tensor) -> Tensor:
        return unit(embedded)

    def project(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        for role, matrix in weights:
            # Vectors along the model's width: the columns of what writes to the stream, else the rows.
            F.normalize(matrix, dim=0 if role in ("out", "ffn_out") else 1, out=matrix)

    def query_key_scale(self, site: Site) -> nn.Module:
        return QueryKeyScale(site)

    def ffn_scale(self, site: Site, width: int) -> nn.Module:
        # The paper puts sqrt(width) on the gate only. On both halves it is the same after unit().
        return Scale(width, math.sqrt(site.width), 1.0)

    def logit_scale(self, site: Site, vocab_size: int) -> nn.Module:
        return Scale(vocab_size, self.first_logit_scale, site.width**-0.5)
