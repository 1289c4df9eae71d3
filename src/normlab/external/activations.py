"""The columns that come from the activations of a user's model.

A block's call counts once a gradient comes back through it. That alone tells training from evaluation,
and the one pass that matters from the other in either kind of gradient checkpointing.
"""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.hooks import Hook, first_stream, guarded_hooks, streams
from normlab.external.padding import Padding
from normlab.external.stream_gradient import StreamGradient, ZeroGradWatch
from normlab.external.token_axis import TokenAxis
from normlab.model.passes import outermost_norms
from normlab.probe.activations import first_rows, rms, sampled_rows
from normlab.probe.attention_calls import LARGEST, AttentionObserver, Inputs, attention_statistics
from normlab.probe.measuring import Statistics
from normlab.probe.norms import norms
from normlab.probe.notes import Notes
from normlab.probe.routers import Routing, find_routers, read_router
from normlab.probe.statistic import Statistic
from normlab.probe.streams import STREAM_VECTORS
from normlab.probe.tensors import Columns, vector

NORM_INPUTS = ("attn_norm_input_rms", "ffn_norm_input_rms")
FAILED = "The columns from activations are left out from here on"
_NOT_SEEN = (
    "The blocks' outputs were not seen, so only parameters were measured. "
    "The model is compiled, or its blocks are lists that are never called."
)
_SEVERAL = (
    "The blocks return several tensors of one shape, such as a branch and a residual. "
    "It is not certain what the stream is, so its columns are left out."
)
_SQUARE = "token_similarity is left out where a batch has as many rows as tokens, which hides their order."
_UNKNOWN_ROUTER = (
    "The experts' loads are left out, as their router does not return logits, weights and indices."
)
_UNKNOWN_SUM = "stream_grad_norm is NaN where reentrant checkpointing meets retain_graph=True."


@dataclass(eq=False)
class BlockCall:
    """One forward call of one block."""

    size: Tensor | None = None
    largest: Tensor | None = None
    values: Tensor | int = 0
    """How many real entries the output has."""
    gradient: StreamGradient = field(default_factory=StreamGradient)
    of_stream: Columns = field(default_factory=dict)
    of_attention: Columns | None = None
    routing: Routing | None = None
    is_bypassed: bool = False
    """Whether the block gave back its input untouched."""


@dataclass
class _Running:
    """What is held only until the block returns."""

    call: BlockCall
    inputs: list[Tensor]
    version: int | None
    has_attended: bool = False
    entering: Tensor | None = None
    norm_inputs: list[Tensor] = field(default_factory=list)
    """These and `entering` are copies, since the block may write into them."""


class SeveralOutputs:
    """Of like outputs the first is the stream only if the next block takes it, and none of the others."""

    def __init__(self) -> None:
        self._last: list[weakref.ref[Tensor]] = []
        self._seen = self._first_passed = self._others_passed = False

    def leave(self, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        first, *others = outputs
        # An encoder's output or a mask may travel beside the stream unchanged.
        alike = [x for x in others if x.shape == first.shape and not _among(x, [first, *inputs[1:]])]
        self._last = [weakref.ref(x) for x in (first, *alike)] if alike else []
        self._seen |= bool(alike)

    def enter(self, inputs: list[Tensor]) -> None:
        passed = [_among(output(), inputs) for output in self._last]
        self._first_passed |= any(passed[:1])
        self._others_passed |= any(passed[1:])

    def hide_the_stream(self) -> bool:
        return self._seen and (self._others_passed or not self._first_passed)


class Activations:
    def __init__(
        self, model: nn.Module, blocks: Mapping[str, nn.Module], notes: Notes, own: Sequence[Statistic]
    ) -> None:
        self.detailed = False
        """Whether the coming forward passes also take the expensive statistics."""
        self._notes, self._statistics, self._blocks = notes, Statistics(own, notes), list(blocks.values())
        self._hook = guarded_hooks(notes, FAILED)
        self._padding = Padding(model, list(blocks), self._hook)
        self._handles = self._padding.handles
        self._observing = ExitStack()
        self._running: dict[int, _Running] = {}
        self._called: dict[int, None] = {}
        self._order = list(range(len(blocks)))
        self._latest: list[BlockCall | None] = [None] * len(blocks)
        self._reached: list[list[BlockCall]] = [[] for _ in blocks]
        self._outputs, self._zero_grad = SeveralOutputs(), ZeroGradWatch(model, blocks.values())
        self._axes = list(map(TokenAxis, blocks.values()))
        for layer, block in enumerate(blocks.values()):
            self._handles += [
                block.register_forward_pre_hook(self._hook(self._enter, layer), with_kwargs=True),
                block.register_forward_hook(Hook(lambda *_: self._observing.close()), always_call=True),
                block.register_forward_hook(self._hook(self._leave, layer), always_call=True),
                *(
                    norm.register_forward_pre_hook(self._hook(self._on_norm, layer))
                    for norm in outermost_norms(block)
                ),
                *(
                    one.register_forward_hook(self._hook(self._on_router, layer))
                    for one in find_routers(block)
                ),
            ]

    def detach(self) -> None:
        self._observing.close()
        for handle in self._handles:
            handle.remove()
        self.reset()

    def has_gradients(self) -> bool:
        return any(self._reached)

    def follow_the_calls(self) -> list[int]:
        """From now on, give the blocks in the order of their first calls, if all have been called."""
        if len(self._called) == len(self._order):
            self._order = list(self._called)
        return self._order

    def reset(self) -> None:
        self.forget_gradients()
        self._zero_grad.reset()
        self._latest = [None] * len(self._latest)

    def forget_gradients(self) -> None:
        for calls in self._reached:
            while calls:
                calls.pop().gradient.clear()

    def measure(self, device: torch.device, loss_scale: Tensor | float) -> tuple[Columns, Columns]:
        """Of the calls since the last reset: STREAM_VECTORS, and the detail columns.

        Without the stream, only `calls` is given; without any call, nothing.
        """
        self._observing.close()
        layers = self._counted_calls()
        if FAILED in self._notes.failed or not any(layers):
            if FAILED not in self._notes.failed:
                self._notes.add(_NOT_SEEN)
            return {}, {}
        zero, absent = torch.zeros((), device=device), torch.full((), math.nan, device=device)
        firsts = [calls[0] if calls else BlockCall() for calls in layers]
        found = [dict(call.of_attention or {}) for call in firsts]
        for row, calls in zip(found, layers, strict=True):
            if largest := [x for call in calls if (x := (call.of_attention or {}).get(LARGEST)) is not None]:
                row[LARGEST] = torch.stack(largest).amax()
        vectors = {"calls": vector([sum(not call.is_bypassed for call in calls) for calls in layers], device)}
        if self._outputs.hide_the_stream():
            self._notes.add(_SEVERAL)
        else:
            found = [call.of_stream | row for call, row in zip(firsts, found, strict=True)]
            most = max(map(len, layers))

            def total(name: str, value: Callable[[BlockCall], Tensor | None]) -> Tensor:
                rows = [[value(call) for call in calls] + [None] * (most - len(calls)) for calls in layers]
                cells = [zero if x is None else x.to(device) for row in rows for x in row]
                return STREAM_VECTORS[name](torch.stack(cells).view(-1, most), 1)

            counts = [sum(call.values for call in calls) for calls in layers]
            on_device = any(isinstance(count, Tensor) for count in counts)
            vectors |= {
                "size": total("size", lambda call: call.size),
                "gradient": total("gradient", lambda call: call.gradient.norm) / loss_scale,
                "values": torch.stack([zero + (n.to(device) if isinstance(n, Tensor) else n) for n in counts])
                if on_device
                else vector(list(map(float, counts)), device),
            }
            if self.detailed:
                vectors["largest"] = total("largest", lambda call: call.largest)
            if any(call.gradient.is_unknown for calls in self._reached for call in calls):
                self._notes.add(_UNKNOWN_SUM)
        names = dict.fromkeys(name for row in found for name in row)
        return vectors, {
            name: torch.stack([row.get(name, absent).to(absent) for row in found]) for name in names
        }

    def routings(self) -> dict[int, Routing]:
        """Of the calls since the last reset, for each layer that has experts."""
        by_layer = ([call.routing for call in calls if call.routing] for calls in self._counted_calls())
        return {layer: sum(found[1:], found[0]) for layer, found in enumerate(by_layer) if found}

    def _counted_calls(self) -> list[list[BlockCall]]:
        reached = [self._reached[layer] for layer in self._order]
        if not all(call.gradient.is_partial for calls in reached for call in calls):
            reached = [[call for call in calls if not call.gradient.is_partial] for calls in reached]
        # A block that no gradient reaches, being frozen or cut off, still has an output.
        latest = [self._latest[layer] for layer in self._order]
        return [calls or ([last] if last else []) for calls, last in zip(reached, latest, strict=True)]

    def _enter(self, layer: int, block: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self._called.setdefault(layer)
        self._running.pop(layer, None)
        if not (torch.is_grad_enabled() or block.training) or torch.is_inference_mode_enabled():
            return
        inputs = list(streams([args, kwargs]))
        self._outputs.enter(inputs)
        running = self._running[layer] = _Running(BlockCall(), inputs, _version(inputs))
        if self.detailed:
            if inputs and inputs[0].ndim == 3:
                running.entering = inputs[0].detach().clone()
            reports = (self._hook(action, layer, running) for action in (self._on_attention, self._on_keys))
            self._observing.enter_context(AttentionObserver(*reports))

    def _on_norm(self, layer: int, norm: nn.Module, args: Any) -> None:
        running = self._running.get(layer)
        if running is None or running.entering is None:
            return
        if (given := first_stream(args)) is not None and given.shape == running.entering.shape:
            running.norm_inputs.append(given.detach().clone())

    def _on_router(self, layer: int, router: nn.Module, args: Any, result: Any) -> None:
        if running := self._running.get(layer):
            running.call.routing = read_router(result, self._padding.real(layer))
            if running.call.routing is None:
                self._notes.add(_UNKNOWN_ROUTER)

    def _on_keys(self, layer: int, running: _Running, count: int) -> None:
        if running.entering is not None and not running.has_attended:
            self._axes[layer].see_keys(running.entering, count)
        running.has_attended = True

    def _on_attention(self, layer: int, running: _Running, rebuild: Callable[[], Inputs | None]) -> None:
        call, entering = running.call, running.entering
        # In a decoder the first attention is the block's own; the second looks at the encoder.
        if call.of_attention is not None or (inputs := rebuild()) is None:
            return
        self._on_keys(layer, running, inputs.k.shape[2])
        if entering is not None:
            self._axes[layer].see_queries(entering, inputs.q)
        real = None if entering is None else self._padding.real(layer)
        measure = partial(self._statistics.of_logits, [self._blocks[layer]])
        call.of_attention = attention_statistics(inputs, real, measure)

    def _leave(self, layer: int, block: nn.Module, args: Any, result: Any) -> None:
        running, outputs = self._running.pop(layer, None), list(streams(result))
        if running is None or not outputs:
            return
        call, output = running.call, outputs[0]
        self._outputs.leave(outputs, running.inputs)
        call.is_bypassed = _among(output, running.inputs[:1]) and _version(outputs) == running.version
        x, real = self._batch_first(layer, output)
        x = x if real is None else x.where(real[..., None], 0)
        call.size, call.largest = norms([x])[0], x.abs().amax().float() if self.detailed else None
        call.values = x.numel() if real is None else real.sum() * x.shape[-1]
        if running.entering is not None and x.ndim == 3:
            with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
                self._add_details(layer, running, running.entering.to(x.device), output)
        self._latest[layer] = call
        if output.grad_fn is not None and self._zero_grad.can_learn():
            # A hook on the tensor would also run where autograd.grad ends, and could not tell that from backward().
            output.grad_fn.register_prehook(self._hook(self._on_gradient, layer, call, output.output_nr))

    def _add_details(self, layer: int, running: _Running, entering: Tensor, leaving: Tensor) -> None:
        first, real = self._batch_first(layer, entering)
        chosen = first_rows(len(first)) if real is None else sampled_rows(real.any(1))
        real, details = None if real is None else real[chosen], running.call.of_stream

        def rows(x: Tensor) -> Tensor:
            return self._batch_first(layer, x.to(entering.device))[0][chosen][None]

        if entering.shape == leaving.shape:
            found = self._statistics.of_streams([self._blocks[layer]], rows(entering), rows(leaving), real)
            details |= {name: values[0] for name, values in found.items()}
            if self._axes[layer].is_doubtful(entering):
                details.pop("token_similarity", None)
                self._notes.add(_SQUARE)
        # Only with one norm for each is it plain which sub-layer a norm serves.
        if len(running.norm_inputs) == len(NORM_INPUTS):
            details |= zip(NORM_INPUTS, (rms(rows(x), real)[0] for x in running.norm_inputs), strict=True)

    def _on_gradient(
        self, layer: int, call: BlockCall, index: int, gradients: Sequence[Tensor | None]
    ) -> None:
        if self._zero_grad.has_happened():
            self.forget_gradients()
        if (gradient := gradients[index]) is not None:
            if call.gradient.norm is None:
                self._reached[layer].append(call)
            call.gradient.add(gradient)

    def _batch_first(self, layer: int, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x, real = x.detach(), self._padding.real(layer)
        if x.ndim != 3:
            return x, None
        if real is not None:
            self._axes[layer].see_mask(x, real)
        x = x.transpose(0, 1) if self._axes[layer].is_first else x
        return x, real.to(x.device) if real is not None and real.shape == x.shape[:2] else None


def _among(tensor: Tensor | None, tensors: list[Tensor]) -> bool:
    return any(tensor is other for other in tensors)


def _version(tensors: list[Tensor]) -> int | None:
    """How often the first tensor has been written in place."""
    return None if not tensors or tensors[0].is_inference() else tensors[0]._version
