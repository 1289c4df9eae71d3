"""ProRes: at step t the branches of block l are multiplied by min(1, t / (T l)). Chen et al. 2026, arXiv:2603.05369."""

import torch
from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site
from normlab.model.placements.post import PostConnection
from normlab.model.placements.pre import PreConnection


class ProResConnection(Connection):
    scale: Tensor

    def __init__(self, inner: Connection, full_at: float) -> None:
        super().__init__()
        self.inner, self.full_at = inner, full_at
        self.register_buffer("scale", torch.zeros(1))

    def set_progress(self, steps_done: int, steps: int) -> None:
        self.scale.fill_(min(1.0, steps_done / self.full_at))

    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.read(stream)

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> Tensor:
        self.record("branch_scale", self.scale)
        written: Tensor = self.inner.write(stream, self.scale * update, memo)
        return written


class ProRes(Placement):
    def __init__(self, site: Site, base: str, warmup: float | None) -> None:
        super().__init__(site)
        self.is_pre, self.warmup = base == "pre", warmup or site.steps / (4 * site.depth)
        self.norm = site.norm() if self.is_pre else None

    def connection(self, site: Site) -> Connection:
        inner = PreConnection(site) if self.is_pre else PostConnection(site)
        return ProResConnection(inner, self.warmup * (site.layer + 1))
