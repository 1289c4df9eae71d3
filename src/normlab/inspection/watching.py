"""The fp32 forward passes: everything that is read from activations. Nothing is sampled."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.activations import SeveralOutputs
from normlab.external.hooks import Hook, first_stream, streams
from normlab.external.padding import Padding
from normlab.external.token_axis import TokenAxis
from normlab.inspection.attention import AttentionTotals, LogitObserver
from normlab.inspection.subject import PassArguments, Subject
from normlab.inspection.units import UnitTotals, ffn_layers
from normlab.model.encoder import Encoder
from normlab.model.foreign.discovery import discover_layout
from normlab.model.moe import Router
from normlab.probe.norms import norms
from normlab.probe.routers import Routing, find_routers, read_router

_CROSS = re.compile(r"cross|encdec|encoder_attn|multihead_attn", re.IGNORECASE)


@dataclass
class LayerTotals:
    """Over all calls of one block."""

    axis: TokenAxis
    norm: float = 0.0
    values: int = 0
    largest: dict[str, Any] = field(default_factory=dict)
    attention: dict[str, AttentionTotals] = field(default_factory=lambda: defaultdict(AttentionTotals))
    units: UnitTotals = field(default_factory=UnitTotals)
    routing: Routing | None = None

    def add_stream(self, x: Tensor, real: Tensor | None, ids: Tensor | None, first_row: int) -> None:
        """`x` is [B, T, D], or has any other shape where the block is not a Transformer's."""
        counted = x if real is None else x[real]
        if not counted.numel():
            return
        self.norm, self.values = math.hypot(self.norm, norms([counted]).item()), self.values + counted.numel()
        sizes = (x if real is None else x.where(real[..., None], 0)).abs()
        value, before = sizes.max().item(), self.largest.get("stream_max_abs", -1.0)
        if value > before or math.isnan(value):
            self.largest = {"stream_max_abs": value, "stream_median_abs": counted.abs().median().item()}
            if x.ndim == 3 and not math.isnan(value):
                row, position, feature = map(int, torch.unravel_index(sizes.argmax(), sizes.shape))
                self.largest |= {
                    "stream_max_feature": feature,
                    "stream_max_row": first_row + row,
                    "stream_max_position": position,
                    "stream_max_token_id": None if ids is None else int(ids[row, position]),
                }

    def columns(self, with_stream: bool) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if with_stream and self.values:
            found |= {"stream_rms": self.norm / self.values**0.5} | self.largest
        for kind, totals in self.attention.items():
            found |= totals.columns(kind)
        if (routing := self.routing) is not None and routing.loads.any():
            found |= {name: value.item() for name, value in routing.columns().items()}
            found |= {
                "experts_idle": int(found["experts_idle"]),
                "expert_loads": routing.loads.long().tolist(),
                "experts_chosen": routing.top_k,
            }
        return found | self.units.columns()


class ForwardWatch:
    def __init__(self, subject: Subject, hooks: ExitStack) -> None:
        self._subject = subject
        self.totals: dict[nn.Module, LayerTotals] = {}
        """In the order in which the blocks first ran."""
        self.outputs = SeveralOutputs()
        names = {module: name for name, module in subject.model.named_modules()}
        self._padding = Padding(
            subject.model,
            [names[b] for b in subject.blocks],
            lambda action, *first: Hook(partial(action, *first)),
        )
        for handle in self._padding.handles:
            hooks.enter_context(handle)
        self._observing = hooks.enter_context(ExitStack())
        self._rows = 0
        self._running: list[nn.Module] = []
        for layer, block in enumerate(discover_layout(subject.model, subject.blocks).blocks):
            module = block.module
            hooks.enter_context(
                module.register_forward_pre_hook(partial(self._enter, layer), with_kwargs=True)
            )
            for part in module.modules():
                hooks.enter_context(
                    part.register_forward_pre_hook(lambda part, _: self._running.append(part))
                )
                hooks.enter_context(part.register_forward_hook(self._return))
            if (ffn := ffn_layers(block)) is not None:
                for part in ffn[0]:
                    hooks.enter_context(
                        part.register_forward_hook(lambda part, _, x: self._on_units(part, x))
                    )
                hooks.enter_context(ffn[1].register_forward_pre_hook(lambda _, x: self._on_units(None, x)))
            for router in [*find_routers(module), *(m for m in module.modules() if isinstance(m, Router))]:
                hooks.enter_context(router.register_forward_hook(self._on_router))
            hooks.enter_context(module.register_forward_hook(self._leave))
        for table in subject.model.modules():
            if isinstance(table, nn.Embedding):
                hooks.enter_context(table.register_forward_pre_hook(self._on_embedding))

    def run(self, call: PassArguments) -> Any:
        self._given = [x for x in call.tensors if not x.is_floating_point()]
        self._words: nn.Embedding | None = None
        self._embedded: Tensor | None = None
        self._ids: dict[str, Tensor | None] = {}
        self._block: nn.Module | None = None
        output = self._subject(call)
        self._rows += len(call.tensors[0]) if call.tensors and call.tensors[0].ndim else 0
        return output

    def _on_embedding(self, table: nn.Embedding, args: Any) -> None:
        """The table of words is the first to get a tensor of the batch. A decoder's has the same shape."""
        if not args or not isinstance(ids := args[0], Tensor) or ids.ndim != 2:
            return
        if self._words is None and any(x.equal(ids.to(x)) for x in self._given):
            self._words = table
        is_words = self._words is not None and table.weight.shape == self._words.weight.shape
        if is_words and self._embedded is None:
            self._embedded = ids

    def _enter(self, layer: int, block: nn.Module, args: Any, kwargs: Any) -> None:
        if block not in self.totals:
            self.totals[block] = LayerTotals(TokenAxis(block))
        self._block, self._real, self._inputs = (
            block,
            self._padding.real(layer),
            list(streams([args, kwargs])),
        )
        self._attending: nn.Module | None = None
        self._stack = stack_name(self._subject.names[block])
        if self._stack not in self._ids:
            self._ids[self._stack], self._embedded = self._embedded, None
        if self._real is not None and self._inputs and self._inputs[0].ndim == 3:
            self.totals[block].axis.see_mask(self._inputs[0], self._real)
        self.outputs.enter(self._inputs)
        self._observing.enter_context(LogitObserver(self._on_logits))

    def _return(self, *_: Any) -> None:
        self._running.pop()

    def _leave(self, block: nn.Module, args: Any, output: Any) -> None:
        self._observing.close()
        if (x := self._subject.stream(output)) is not None:
            if not isinstance(self._subject.model, Encoder):
                self.outputs.leave(list(streams(output)), self._inputs)
            x, ids = self._batch_first(x), self._ids[self._stack]
            if ids is not None and self.totals[block].axis.is_first and ids.shape != x.shape[:2]:
                ids = ids.T
            real, ids = (_if_shaped(one, x, x.shape[:-1]) for one in (self._real, ids))
            self.totals[block].add_stream(x, real, ids, self._rows)
        self._block = None

    def _batch_first(self, x: Tensor) -> Tensor:
        is_first = self._block is not None and self.totals[self._block].axis.is_first
        return x.transpose(0, 1) if is_first and x.ndim == 3 else x

    def _real_tokens(self, x: Tensor) -> Tensor:
        """[tokens, features], from one row for each token of the block in any arrangement."""
        rows = x.reshape(-1, x.shape[-1])
        if self._real is None or self._block is None or len(rows) != self._real.numel():
            return rows
        real = self._real.T if self.totals[self._block].axis.is_first else self._real
        return rows[real.flatten().to(rows.device)]

    def _on_logits(self, of_row: Callable[[int], Tensor], shape: tuple[int, ...]) -> None:
        if self._block is None or not self._inputs:
            return
        totals, module, (rows, _, queries, keys) = self.totals[self._block], self._running[-1], shape
        inner = self._subject.names[module].removeprefix(self._subject.names[self._block])
        self._attending = self._attending or module
        is_cross = bool(_CROSS.search(inner)) or (module is not self._attending and keys != queries)
        if not is_cross and self._inputs[0].ndim == 3:
            totals.axis.see_keys(self._inputs[0], keys)
        # A decoder looks at the tokens of the stack before it.
        others = [ids for stack, ids in self._ids.items() if stack != self._stack]
        ids = (others[-1] if others else None) if is_cross else self._ids[self._stack]
        real = _if_shaped(self._real, self._inputs[0], (rows, queries))
        ids = _if_shaped(ids, self._inputs[0], (rows, keys))
        for row in range(rows):
            totals.attention["cross_attn" if is_cross else "attn"].add(
                of_row(row), None if real is None else real[row], None if ids is None else ids[row]
            )

    def _on_units(self, source: nn.Module | None, value: Any) -> None:
        if self._block is not None and (x := first_stream(value)) is not None:
            self.totals[self._block].units.add(source, self._real_tokens(x))

    def _on_router(self, router: nn.Module, args: Any, output: Any) -> None:
        if isinstance(router, Router):
            output = (router.linear(args[0]), output[0], output[1] / router.scale)
        if self._block is not None and (routing := read_router(output, self._real)) is not None:
            totals = self.totals[self._block]
            totals.routing = routing if totals.routing is None else totals.routing + routing


def stack_name(block_name: str) -> str:
    return block_name.rpartition(".")[0]


def _if_shaped(tensor: Tensor | None, beside: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    return tensor.to(beside.device) if tensor is not None and tensor.shape == shape else None
