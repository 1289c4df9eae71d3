"""The stream is a tensor, [B, T, D] or [S, B, T, D], or a tuple of states that ends with the current one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Each placement knows which of the forms it gets, and says so in its own signatures.
Stream = Any
Kept = tuple[Any, ...] | None


class Context(NamedTuple):
    """What travels beside the stream, from branch to branch."""

    rotation: Tensor | None = None
    """RoPE's table."""
    allowed: Tensor | None = None
    """[B, 1, T, T]: the keys that each query may see. None when nothing is padded."""
    carried: Tensor | None = None
    """What the `logits` hook of the attention below returned last."""
    kept: Kept = None
    """The same for each `inputs` hook."""
    loss: Tensor | None = None
    """[B, T]: the sum of the auxiliary losses of the FFNs below."""


@dataclass(frozen=True)
class Flow:
    """All that passes from one block to the next."""

    stream: Stream
    real: Tensor | None
    context: Context


def states(stream: Stream) -> tuple[Tensor, ...]:
    return stream if isinstance(stream, tuple) else (stream,)


def current(stream: Stream) -> Tensor:
    return states(stream)[-1]


def shapes(stream: Stream) -> list[torch.Size]:
    return [state.shape for state in states(stream)]
