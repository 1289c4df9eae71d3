"""The stream is a tensor, [B, T, D] or [S, B, T, D], or a tuple of states that ends with the current one."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Each placement knows which of the forms it gets, and says so in its own signatures.
Stream = Any


@dataclass(frozen=True)
class Flow:
    """All that passes from one block to the next."""

    stream: Stream
    real: Tensor | None
    rotation: Tensor | None
    allowed: Tensor | None
    carried: Tensor | None = None
    kept: tuple[Any, ...] | None = None


def states(stream: Stream) -> tuple[Tensor, ...]:
    return stream if isinstance(stream, tuple) else (stream,)


def current(stream: Stream) -> Tensor:
    return states(stream)[-1]


def shapes(stream: Stream) -> list[torch.Size]:
    return [state.shape for state in states(stream)]
