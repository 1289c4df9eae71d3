"""What one forward pass shows of a model: the order of its blocks, its head, and the norms on its stream."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from normlab.model.passes import Traceless


@dataclass(frozen=True)
class ModuleCall:
    module: nn.Module
    given: Tensor | None
    """The first tensor among its arguments."""
    result: Tensor | None


def first_given(args: Any, kwargs: Any = None) -> Tensor | None:
    return next((leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, Tensor)), None)


def calls_in(model: nn.Module, run: Callable[[], Any]) -> tuple[Any, list[ModuleCall]]:
    """What `run` returns, and the modules in the order in which they return. Autograd follows the pass."""
    calls: list[ModuleCall] = []

    def note(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        calls.append(ModuleCall(module, first_given(args, kwargs), first_given(output)))

    with ExitStack() as hooks, Traceless(model)(), torch.enable_grad():
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        return run(), calls


def on_the_stream(block: ModuleCall, norms: Sequence[ModuleCall]) -> list[nn.Module]:
    """The norms that no path through the block leads around, as in Post-LN."""
    start, end = (None if x is None else x.grad_fn for x in (block.result, block.given))
    if start is None or end is None or not _leads(start, end, ()):
        return []
    return [
        norm.module
        for norm in norms
        if norm.result is not None and not _leads(start, end, [norm.result.grad_fn])
    ]


def _leads(start: Any, end: Any, without: Collection[Any]) -> bool:
    seen, waiting = set(without), [start]
    while waiting:
        if (node := waiting.pop()) is end:
            return True
        # Nodes are numbered as they are made, and none from before the block leads to its input.
        if node is not None and node not in seen and node._sequence_nr() > end._sequence_nr():
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False
