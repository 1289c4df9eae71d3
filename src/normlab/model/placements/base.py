"""A placement decides how each branch reads and writes the stream."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from normlab.errors import ConfigError
from normlab.model.component import Component
from normlab.model.site import Site
from normlab.model.stream import Stream, current

__all__ = ["Connection", "Placement", "Site"]


class Connection(Component):
    """One per sub-layer. It owns its norms, gates and constants.

    Keep a number that differs between layers in a buffer, so that one compiled graph serves them all.
    """

    extra_products = 0
    """For the count of FLOPs: a token's multiply-adds in matrix products, beyond one for each weight of a matrix."""

    def read(self, stream: Stream) -> tuple[Tensor, Any]:
        """The branch's input [B, T, D], and a memo that `write` gets back."""
        return current(stream), current(stream)

    def write(self, stream: Stream, update: Tensor, memo: Any) -> Stream:
        """The next stream, with the dtype and strides of this one.

        To keep earlier states for later sub-layers, return a tuple of them that ends with the current one.
        """
        raise ConfigError(f"{type(self).__name__} must define write(stream, update, memo).")


class Placement(Component):
    """One per model, built as `Placement(site, **parameters)`. Only `connection` is mandatory."""

    final_norm: ClassVar[bool] = False
    decay_embeddings: ClassVar[bool] = True
    qk_norm_per_head: ClassVar[bool] = True
    """Which form `attention.qk_norm=true` takes."""
    sinusoid_scale: float = 1.0
    """For a stream whose entries are not of order 1."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.depth = site.depth
        self.norm = site.norm() if self.final_norm else None

    def connection(self, site: Site) -> Connection:
        raise ConfigError(f"{type(self).__name__} must define connection(site).")

    def connections(self, attention: Site, ffn: Site) -> tuple[Connection, Connection]:
        """Both of a block's connections, for a method in which they share something."""
        return self.connection(attention), self.connection(ffn)

    def enter(self, embedded: Tensor) -> Stream:
        """The first stream: [B, T, D], or [S, B, T, D] for several, or a tuple of states."""
        return embedded

    def exit(self, stream: Stream) -> Tensor:
        """What the head reads, [B, T, D]."""
        return current(stream) if self.norm is None else self.norm(current(stream))

    def view(self, stream: Stream) -> Tensor:
        """The [B, T, D] that the probes measure as the stream."""
        state = current(stream)
        return state if state.ndim == 3 else state.mean(0)

    def init_gain(self, role: str) -> float:
        """A factor on the initial std of the query, key, value, out, ffn_in or ffn_out matrices."""
        return 1.0

    def project(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Change (role, matrix) pairs in place, after the init and after every optimiser step.

        Beside the blocks' roles there are embedding, positions and head.
        """

    def inner_norm(self, site: Site, width: int) -> nn.Module | None:
        """A module inside the branch, before its last matrix."""
        return None

    def outer_norm(self, site: Site) -> nn.Module | None:
        """A module on the branch's output, before its dropout."""
        return None

    def qkv_norm(self, site: Site) -> nn.Module | None:
        """A module (q, k, v) -> (q, k, v) on [B, T, heads, d_h], before the rotation."""
        return None

    def query_key_scale(self, site: Site) -> nn.Module | None:
        """A module (q, k) -> (q, k) on [B, T, heads, d_h], after the rotation."""
        return None

    def ffn_scale(self, site: Site, width: int) -> nn.Module | None:
        """A module on the output of the first FFN matrix; under SwiGLU the gate is its second half."""
        return None

    def logit_scale(self, site: Site, vocab_size: int) -> nn.Module | None:
        """A module on the head's output."""
        return None
