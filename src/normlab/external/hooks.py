"""What all hooks on a user's model share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from normlab.probe.notes import Notes


class Hook:
    """Stays out of compiled graphs, and does nothing in a copy or a pickle of the model."""

    def __init__(self, action: Callable[..., Any] | None = None) -> None:
        self._action = action

    def __call__(self, *args: Any) -> Any:
        if not torch.compiler.is_compiling() and self._action is not None:
            return self._action(*args)
        return None

    def __reduce__(self) -> tuple[type["Hook"], tuple[()]]:
        return Hook, ()


def guarded_hooks(notes: Notes, consequence: str) -> Callable[..., Hook]:
    """Makes hooks from an action and its first arguments. Once one of them has failed, all do nothing."""

    def as_hook(action: Callable[..., None], *first: Any) -> Hook:
        def guarded(*args: Any) -> None:
            if consequence not in notes.failed:
                with notes.guard(consequence):
                    action(*first, *args)

        return Hook(guarded)

    return as_hook


def streams(value: Any) -> Iterator[Tensor]:
    """The dense floating-point tensors in a block's arguments or result."""
    if isinstance(value, Tensor):
        dense = value.layout == torch.strided and not value.is_nested
        if dense and value.is_floating_point() and value.ndim and value.numel():
            yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from streams(item)


def first_stream(value: Any) -> Tensor | None:
    return next(streams(value), None)
