"""The cost of dropping a layer."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from normlab.external.hooks import first_stream
from normlab.inspection.subject import PassArguments, Subject
from normlab.model.block import Block
from normlab.model.stream import shapes
from normlab.probe.norms import norms


class _NoShortcutError(Exception):
    """The block's output has another shape than its input."""


def drop_costs(
    subject: Subject, calls: Sequence[PassArguments], blocks: Sequence[nn.Module]
) -> dict[nn.Module, dict[str, float]]:
    rises: dict[nn.Module, list[float]] = {block: [] for block in blocks}
    changes: dict[nn.Module, list[float]] = {block: [] for block in blocks}
    sizes = []
    for call in calls:
        output = subject(call)
        loss, prediction = call.loss_of(output), call.prediction(output)
        sizes.append(0.0 if prediction is None else norms([prediction]).item())
        for block in blocks:
            try:
                output = _without(subject, call, block)
            except _NoShortcutError:
                continue
            if loss is not None and (changed := call.loss_of(output)) is not None:
                rises[block].append((changed - loss).item())
            if prediction is not None and (changed := call.prediction(output)) is not None:
                changes[block].append(norms([changed - prediction]).item())
    found: dict[nn.Module, dict[str, float]] = {block: {} for block in blocks}
    for block, columns in found.items():
        if rises[block]:
            columns["drop_loss_delta"] = sum(rises[block]) / len(calls)
        if changes[block] and any(sizes):
            columns["drop_output_change"] = math.hypot(*changes[block]) / math.hypot(*sizes)
    return found


def _without(subject: Subject, call: PassArguments, block: nn.Module) -> Any:
    """The block still runs, since later ones may need its other outputs, such as T5's position bias."""
    entering: list[Any] = []

    def keep(block: nn.Module, args: Any, kwargs: Any) -> None:
        given = args if isinstance(block, Block) else first_stream([args, kwargs])
        entering.append(tree_map_only(Tensor, torch.clone, given))

    def bypass(block: nn.Module, args: Any, output: Any) -> Any:
        given = entering.pop()
        if isinstance(block, Block):
            # Later blocks count on the states that this one adds.
            return (
                given
                if shapes(given[0]) == shapes(output[0])
                else (block.without_branches(given[0]), given[1])
            )
        stream = first_stream(output)
        if given is None or stream is None or given.shape != stream.shape:
            raise _NoShortcutError
        return tree_map_only(Tensor, lambda x: given if x is stream else x, output)

    with ExitStack() as hooks:
        hooks.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
        hooks.enter_context(block.register_forward_hook(bypass))
        return subject(call)
