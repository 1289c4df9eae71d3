"""The columns that come from a foreign model's activations.

A block's call counts once a gradient comes back through it. That alone tells training from evaluation,
and the one pass that matters from the other in either kind of gradient checkpointing.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.attention import AttentionSpy
from normlab.external.hooks import Hook, first_stream
from normlab.external.padding import Padding
from normlab.external.weights import Columns
from normlab.probe import statistics
from normlab.probe.norms import norms, scaled_norm
from normlab.probe.passes import outermost_norms
from normlab.probe.statistics import ATTENTION_COLUMNS, GEOMETRY_COLUMNS, NORM_INPUT_COLUMNS


@dataclass
class Call:
    """One forward call of one block."""

    size: Tensor | None = None
    values: Tensor | int = 0
    """How many real entries the output has."""
    gradient: Tensor | None = None
    details: Columns = field(default_factory=dict)
    entering: Tensor | None = None
    norm_inputs: list[Tensor] = field(default_factory=list)
    """These and `entering` are copies, since the block may write into them."""


class Activations:
    def __init__(self, model: nn.Module, blocks: Mapping[str, nn.Module]) -> None:
        self.detailed = False
        """Whether the coming forward passes also take the dear statistics."""
        self._padding = Padding(model, list(blocks))
        self._handles = self._padding.handles
        self._spying = ExitStack()
        self._open: dict[int, Call] = {}
        self._called: dict[int, None] = {}
        self._order = list(range(len(blocks)))
        self._latest: list[Call | None] = [None] * len(blocks)
        self._reached: list[list[Call]] = [[] for _ in blocks]
        self._time_first = [
            any(getattr(part, "batch_first", True) is False for part in block.modules())
            for block in blocks.values()
        ]
        for layer, block in enumerate(blocks.values()):
            self._handles += [
                block.register_forward_pre_hook(Hook(partial(self._enter, layer)), with_kwargs=True),
                block.register_forward_hook(Hook(partial(self._leave, layer)), always_call=True),
                *(
                    norm.register_forward_pre_hook(Hook(partial(self._on_norm, layer)))
                    for norm in outermost_norms(block)
                ),
            ]

    def detach(self) -> None:
        self._spying.close()
        for handle in self._handles:
            handle.remove()

    def has_gradients(self) -> bool:
        return any(self._reached)

    def follow_the_calls(self) -> list[int]:
        """From now on, give the blocks in the order of their first calls, if all have been called."""
        if len(self._called) == len(self._order):
            self._order = list(self._called)
        return self._order

    def collect(self, device: torch.device, loss_scale: Tensor | float) -> tuple[Columns, Columns]:
        """The cheap and the dear columns of the calls since the last time."""
        self._spying.close()
        # A block that no gradient reaches, being frozen or cut off, still has an output.
        layers = [self._reached[i] or ([last] if (last := self._latest[i]) else []) for i in self._order]
        self._latest, self._reached = [None] * len(layers), [[] for _ in layers]
        if not any(layers):
            return {}, {}
        zero, absent = torch.zeros((), device=device), torch.full((), math.nan, device=device)
        most = max(map(len, layers))

        def table(value: Callable[[Call], Tensor | None]) -> Tensor:
            rows = [[value(call) for call in calls] + [None] * (most - len(calls)) for calls in layers]
            return torch.stack([zero if x is None else x.to(device) for row in rows for x in row]).view(
                -1, most
            )

        counts = [sum(call.values for call in calls) for calls in layers]
        if any(isinstance(count, Tensor) for count in counts):
            values = torch.stack([zero + count for count in counts])
        else:
            values = torch.tensor(counts, dtype=torch.float32).to(device, non_blocking=True)
        gradients = scaled_norm(table(lambda call: call.gradient)) / loss_scale
        cheap = {
            "stream_grad_norm": gradients.where(values > 0, absent),
            "stream_rms": scaled_norm(table(lambda call: call.size)) / values.sqrt(),
        }
        found = [calls[0].details if calls else {} for calls in layers]
        names = dict.fromkeys(name for details in found for name in details)
        dear = {name: torch.stack([row.get(name, absent).to(absent) for row in found]) for name in names}
        return cheap, dear

    def _enter(self, layer: int, block: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self._called.setdefault(layer)
        self._open.pop(layer, None)
        if not (torch.is_grad_enabled() or block.training):
            return
        call = self._open[layer] = Call()
        if self.detailed:
            if (entering := first_stream([args, kwargs])) is not None and entering.ndim == 3:
                call.entering = entering.detach().clone()
            self._spying.enter_context(AttentionSpy(partial(self._on_attention, layer, call)))

    def _on_norm(self, layer: int, norm: nn.Module, args: Any) -> None:
        call = self._open.get(layer)
        if call is None or call.entering is None:
            return
        if (given := first_stream(args)) is not None and given.shape == call.entering.shape:
            call.norm_inputs.append(given.detach().clone())

    def _on_attention(self, layer: int, call: Call, logits: Tensor) -> None:
        if ATTENTION_COLUMNS[0] in call.details:
            # In a decoder the first attention is the block's own; the second looks at the encoder.
            return
        if call.entering is not None and len(call.entering) != call.entering.shape[1] == logits.shape[-1]:
            # The tokens come second, whatever the block does to suit an attention with batch_first=False.
            self._time_first[layer] = False
        real = None if call.entering is None else self._padding.real(layer)
        if real is not None:
            real = real[statistics.first_rows(len(real)), statistics.sampled_queries(real.shape[1])]
            real = real if real.shape == (logits.shape[0], logits.shape[2]) else None
        call.details |= zip(ATTENTION_COLUMNS, statistics.attention(logits[None], real)[0], strict=True)

    def _leave(self, layer: int, block: nn.Module, args: Any, result: Any) -> None:
        self._spying.close()
        call, output = self._open.pop(layer, None), first_stream(result)
        if call is None or output is None:
            return
        x, real = self._batch_first(layer, output)
        call.size = norms([x if real is None else x.where(real[..., None], 0)])[0]
        call.values = x.numel() if real is None else real.sum() * x.shape[-1]
        if call.entering is not None and x.ndim == 3:
            self._add_details(layer, call, call.entering, output)
        call.entering, call.norm_inputs = None, []
        self._latest[layer] = call
        if output.grad_fn is not None:
            output.register_hook(partial(self._on_gradient, layer, call))

    def _add_details(self, layer: int, call: Call, entering: Tensor, leaving: Tensor) -> None:
        def rows(x: Tensor) -> Tensor:
            return self._first_rows(layer, x)[0][None]

        real = self._first_rows(layer, entering)[1]
        if entering.shape == leaving.shape:
            found = statistics.geometry(rows(entering), rows(leaving), real)[0]
            call.details |= zip(GEOMETRY_COLUMNS, found, strict=True)
        # Only with one norm for each is it plain which sub-layer a norm serves.
        if len(call.norm_inputs) == len(NORM_INPUT_COLUMNS):
            sizes = (statistics.rms(rows(x), real)[0] for x in call.norm_inputs)
            call.details |= zip(NORM_INPUT_COLUMNS, sizes, strict=True)

    def _on_gradient(self, layer: int, call: Call, gradient: Tensor | None) -> None:
        if gradient is not None:
            if call.gradient is None:
                self._reached[layer].append(call)
            call.gradient = norms([gradient])[0]

    def _batch_first(self, layer: int, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x, real = x.detach(), self._padding.real(layer)
        if x.ndim != 3:
            return x, None
        x = x.transpose(0, 1) if self._time_first[layer] else x
        return x, real if real is not None and real.shape == x.shape[:2] else None

    def _first_rows(self, layer: int, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x, real = self._batch_first(layer, x)
        rows = statistics.first_rows(len(x))
        return x[rows], None if real is None else real[rows]
