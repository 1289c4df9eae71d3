"""The extra passes of a model that has no stages. It runs whole, while hooks watch its blocks or stand in for them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from normlab.model.foreign.tracing import first_given
from normlab.model.layout import Layout, first_tensor
from normlab.model.passes import Traceless, outermost_norms
from normlab.model.place import BRANCHES
from normlab.probe.activations import Stacked, first_rows, relative_change, rms, wide, without_padding
from normlab.probe.attention_calls import AttentionObserver, Inputs, attention_statistics
from normlab.probe.batch import DeviceBatch
from normlab.probe.evaluation import ValidationProbes
from normlab.probe.measuring import Statistics
from normlab.probe.routers import Routing, find_routers, read_router
from normlab.probe.tensors import Columns

_SUMS = (torch.add, Tensor.add, Tensor.__add__)


class HookedPass:
    """The details from inside the blocks, on the first quarter of a batch."""

    def __init__(self, layout: Layout, statistics: Statistics, routings: dict[int, Routing]) -> None:
        """Each pass leaves its layers' routings in `routings`."""
        self._layout, self._statistics, self._traceless = layout, statistics, Traceless(layout.model)
        self._routings = routings

    def measure(self, batch: DeviceBatch, batch_size: int) -> Columns:
        layout, statistics, rows = self._layout, self._statistics, first_rows(batch_size)
        tokens, real = batch.tokens[rows], None if batch.real is None else batch.real[rows]
        blocks = [block.module for block in layout.blocks]
        streams = Stacked(lambda rows, x, y: statistics.of_streams([blocks[r] for r in rows], x, y, real))
        found: list[Columns] = []

        def leave(block: _Inside, output: Any) -> None:
            streams.add(len(found), layout.view(block.entering), layout.view(output).clone())
            columns = block.by_branch(layout.view, real)
            if block.attention is not None:
                measure = partial(statistics.of_logits, [blocks[len(found)]])
                columns |= attention_statistics(block.attention, real, measure, all_rows=True)
            if routing := read_router(block.routed, real):
                self._routings[len(found)] = routing
                columns |= routing.columns()
            found.append(columns)

        with self._traceless(), ExitStack() as hooks:
            for block in blocks:
                _Inside(block, hooks, leave)
            layout.call(layout.model, tokens, real)
        absent = torch.full((), math.nan, device=tokens.device)
        names = dict.fromkeys(name for row in found for name in row)
        by_layer = {name: torch.stack([row.get(name, absent).float() for row in found]) for name in names}
        return streams.columns(len(blocks), tokens.device) | by_layer


class _Inside(TorchFunctionMode):
    """One call of one block: its attention, norms and router, and the sums that join branches to the stream."""

    def __init__(self, block: nn.Module, hooks: ExitStack, leave: Callable[["_Inside", Any], None]) -> None:
        super().__init__()
        self._report, self._observing = leave, hooks.enter_context(ExitStack())
        self.attention: Inputs | None = None
        self.routed: Any = None
        self._norm_inputs: list[Tensor] = []
        self._sums: list[tuple[Tensor, Tensor]] = []
        self._stream: list[Tensor] = []
        hooks.enter_context(block.register_forward_pre_hook(self._enter, with_kwargs=True))
        hooks.enter_context(block.register_forward_hook(self._leave))
        for norm in outermost_norms(block):
            hooks.enter_context(norm.register_forward_hook(self._on_norm))
        for router in find_routers(block):
            hooks.enter_context(router.register_forward_hook(lambda *call: setattr(self, "routed", call[-1])))

    def by_branch(self, view: Callable[[Tensor], Tensor], real: Tensor | None) -> Columns:
        """Only with one norm, or one sum, for each sub-layer is it plain which it serves."""
        measured = {
            "norm_input_rms": [rms(view(x)[None], real)[0] for x in self._norm_inputs],
            "branch_ratio": [relative_change(view(x)[None], view(y)[None], real)[0] for x, y in self._sums],
        }
        return {
            f"{branch}_{name}": value
            for name, values in measured.items()
            if len(values) == len(BRANCHES)
            for branch, value in zip(BRANCHES, values, strict=True)
        }

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        joins = func in _SUMS and all(getattr(x, "shape", None) == self.entering.shape for x in args)
        if joins and (skips := [x for x in args if any(x is one for one in self._stream)]):
            self._sums.append((skips[0], result))
            self._stream = [result]
        return result

    def _enter(self, block: nn.Module, args: Any, kwargs: Any) -> None:
        given = first_given(args, kwargs)
        assert given is not None
        # A copy, since the block may write into its input.
        self.entering, self._stream = given.clone(), [given]
        self._observing.enter_context(AttentionObserver(self._on_attention, lambda keys: None))
        self._observing.enter_context(self)

    def _on_attention(self, rebuild: Callable[[], Inputs | None]) -> None:
        self.attention = self.attention or rebuild()

    def _on_norm(self, norm: nn.Module, args: Any, output: Tensor) -> None:
        if (given := first_given(args)) is not None and given.shape == self.entering.shape:
            self._norm_inputs.append(given.clone())
            if given is self._stream[0]:
                # In Post-LN, the norm's output is the next shortcut.
                self._stream.append(output)

    def _leave(self, block: nn.Module, args: Any, output: Any) -> None:
        self._observing.close()
        self._report(self, output)
        self.attention, self._norm_inputs, self._sums, self._stream = None, [], [], []
        del self.entering


class HookedEvaluation(ValidationProbes):
    def _read(self, batch: DeviceBatch, lens: bool) -> tuple[Tensor, list[Tensor]]:
        outputs: list[Any] = []
        hidden: list[Tensor] = []
        with ExitStack() as hooks:
            if (head := self._layout.head) is not None:
                hooks.enter_context(head.register_forward_pre_hook(lambda _, x: hidden.append(x[0])))
            intact = self._losses_with({}, batch, outputs)
        is_known = hidden and hidden[0].shape[:-1] in (batch.tokens.shape, batch.tokens.T.shape)
        final = without_padding(self._layout.view(hidden[0] if is_known else outputs[-1]), batch.real)
        # What follows the last block reads each earlier one's output in its place.
        losses = [
            self._losses_with(dict.fromkeys(self._blocks, partial(_returning, output)), batch)
            for output in (outputs[:-1] if lens else ())
        ]
        return final, [*losses, intact]

    def _rises_in(self, tried: list[int], batch: DeviceBatch) -> Tensor:
        outputs: list[Any] = []
        intact = self._losses_with({}, batch, outputs)
        known = [partial(_returning, output) for output in outputs]
        losses = [
            self._losses_with(
                dict(zip(self._blocks, [*known[:layer], partial(_passing, outputs[layer])], strict=False)),
                batch,
            )
            for layer in tried
        ]
        return torch.stack(losses) - intact

    def _losses_with(
        self,
        stand_ins: Mapping[nn.Module, Callable[..., Any]],
        batch: DeviceBatch,
        outputs: list[Any] | None = None,
    ) -> Tensor:
        """Each target's loss. `outputs` gets a copy of what each block returns."""
        with _standing_in(stand_ins), ExitStack() as hooks:
            for block in self._blocks if outputs is not None else ():
                hooks.enter_context(block.register_forward_hook(partial(_keep, outputs)))
            return batch.losses(wide(self._layout.logits(batch.tokens, batch.real, batch.picked)))


def _keep(outputs: Any, block: nn.Module, args: Any, output: Any) -> None:
    outputs.append(_returning(output))


def _returning(output: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_stream(output, first_tensor(output).clone())


def _passing(output: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_stream(output, first_given(args, kwargs))


def _with_stream(output: Any, stream: Tensor | None) -> Any:
    return (stream, *output[1:]) if isinstance(output, tuple | list) else stream


@contextmanager
def _standing_in(stand_ins: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Where `Module.compile` puts its code. That skips the hooks too, so FSDP2 gathers no idle block."""
    for block, stand_in in stand_ins.items():
        vars(block)["_compiled_call_impl"] = stand_in
    try:
        yield
    finally:
        for block in stand_ins:
            del vars(block)["_compiled_call_impl"]
