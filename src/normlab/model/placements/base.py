"""A placement decides how each branch reads and writes the stream."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from normlab.errors import ConfigError
from normlab.model.site import Site

__all__ = ["Connection", "Placement", "Site"]


class Connection(nn.Module):
    """One per sub-layer. It owns its norms, gates and constants.

    Keep a number that differs between layers in a buffer, so that one compiled graph serves them all.
    """

    no_decay: ClassVar[tuple[str, ...]] = ()
    """Names of this module's matrices or sub-modules that weight decay must leave alone. Vectors never decay."""

    def read(self, stream: Tensor) -> tuple[Tensor, Any]:
        """The branch's input [B, T, D], and a memo that `write` gets back."""
        return stream, stream

    def write(self, stream: Tensor, update: Tensor, memo: Any) -> Tensor:
        """The next stream, with the shape, dtype and strides of this one."""
        raise ConfigError(f"{type(self).__name__} must define write(stream, update, memo).")


class Placement(nn.Module):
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

    def enter(self, embedded: Tensor) -> Tensor:
        """The first stream: [B, T, D], or [S, B, T, D] for several."""
        return embedded

    def exit(self, stream: Tensor) -> Tensor:
        """What the head reads, [B, T, D]."""
        return stream if self.norm is None else self.norm(stream)

    def view(self, stream: Tensor) -> Tensor:
        """The [B, T, D] that the probes measure as the stream."""
        return stream if stream.ndim == 3 else stream.mean(0)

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

    def query_key_scale(self, site: Site) -> nn.Module | None:
        """A module (q, k) -> (q, k) on [B, T, heads, d_h], after the rotation."""
        return None

    def ffn_scale(self, site: Site, width: int) -> nn.Module | None:
        """A module on the output of the first FFN matrix; under SwiGLU the gate is its second half."""
        return None

    def logit_scale(self, site: Site, vocab_size: int) -> nn.Module | None:
        """A module on the head's output."""
        return None
