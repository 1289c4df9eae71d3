"""SpanNorm: y = Norm(x + Attn(x)), then Norm(x + FFN(y)). Wang et al. 2026, arXiv:2601.22580.

Between the two sub-layers the stream is (x, y).
"""

from torch import Tensor

from normlab.model.placements.base import Connection, Placement, Site


class SpanAttention(Connection):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.input_norm = site.norm() if site.layer == 0 else None
        self.norm = site.norm()
        self.shortcut = site.shortcut()

    def read(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        x = stream if self.input_norm is None else self.input_norm(stream)
        return x, x

    def write(self, stream: Tensor, update: Tensor, memo: Tensor) -> tuple[Tensor, Tensor]:
        return stream, self.norm(self.shortcut(stream, update, memo))


class SpanFeedForward(Connection):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.norm = site.norm()
        self.shortcut = site.shortcut()

    def write(self, stream: tuple[Tensor, Tensor], update: Tensor, memo: Tensor) -> Tensor:
        normed: Tensor = self.norm(self.shortcut(stream[0], update, memo))
        return normed


class SpanNorm(Placement):
    def connections(self, attention: Site, ffn: Site) -> tuple[Connection, Connection]:
        return SpanAttention(attention), SpanFeedForward(ffn)

    def init_gain(self, role: str) -> float:
        return (2 * self.depth) ** -0.5 if role in ("out", "ffn_out") else 1.0
