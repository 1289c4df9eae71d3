"""What all hooks on a foreign model share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor


class Hook:
    """Stays out of compiled graphs, and does nothing in a copy or a pickle of the model."""

    def __init__(self, action: Callable[..., None] | None = None) -> None:
        self._action = action

    def __call__(self, *args: Any) -> None:
        if not torch.compiler.is_compiling() and self._action is not None:
            self._action(*args)

    def __reduce__(self) -> tuple[type["Hook"], tuple[()]]:
        return Hook, ()


def first_stream(value: Any) -> Tensor | None:
    """The first dense floating-point tensor in a block's arguments or result."""
    if isinstance(value, Tensor):
        dense = value.layout == torch.strided and not value.is_nested
        return value if dense and value.is_floating_point() and value.ndim and value.numel() else None
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return next((found for item in items if (found := first_stream(item)) is not None), None)
