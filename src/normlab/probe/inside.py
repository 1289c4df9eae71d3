"""What happens inside the blocks, seen through hooks that live for one pass."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from normlab.kernels.block import FusedBlock
from normlab.model.attentions.base import Attention
from normlab.model.block import Block
from normlab.model.encoder import Encoder
from normlab.model.norms.none import NoNorm
from normlab.model.place import BRANCHES
from normlab.model.stream import Flow, Stream
from normlab.probe import statistics
from normlab.probe.passes import outermost_norms
from normlab.probe.recorded import Recorded, recorders
from normlab.probe.statistics import ATTENTION_COLUMNS, GEOMETRY_COLUMNS, NORM_INPUT_COLUMNS, Stacked
from normlab.probe.streams import kernel_sees_all

BRANCH_COLUMNS = tuple(f"{branch}_branch_ratio" for branch in BRANCHES)
INSIDE_COLUMNS = (*GEOMETRY_COLUMNS, *NORM_INPUT_COLUMNS, *BRANCH_COLUMNS, *ATTENTION_COLUMNS)


class Watched:
    """The modules of a block that the pass listens to."""

    def __init__(self, block: Block) -> None:
        on_heads = (block.attn.qk_norm, block.attn.qkv_norm, block.attn.attend)
        apart = {module for part in on_heads if part is not None for module in part.modules()}
        self.block, self.recorders = block, recorders(block)
        self.norms = [n for n in outermost_norms(block) if n not in apart and not isinstance(n, NoNorm)]


class InsidePass:
    """One forward pass, to be run under `Traceless`."""

    def __init__(self, model: Encoder, tokens: Tensor, real: Tensor | None) -> None:
        self._model, self._tokens = model, tokens
        self._real = real = None if real is None else real.bool()
        self._queries = statistics.sampled_queries(tokens.shape[1])
        self._geometry = Stacked(statistics.geometry, real)
        self._norm_inputs = Stacked(statistics.rms, real)
        self._branches = Stacked(statistics.relative_change, real)
        self._attention = Stacked(statistics.attention, None if real is None else real[:, self._queries])
        self._recorded = Recorded(tokens, real)
        self._sublayer = 0
        self._norm_calls: list[tuple[Tensor, Tensor]] = []

    def measure(self, blocks: list[Watched]) -> dict[str, Tensor]:
        """[layers] for each of INSIDE_COLUMNS, and for each number that the methods record."""
        model, view = self._model, self._model.placement.view
        flow = model.embed(self._tokens, self._real)
        fused = [
            block
            for block in (watched.block for watched in blocks)
            if isinstance(block, FusedBlock) and block.fits(flow.stream, flow.context)
        ]
        if len(fused) == len(blocks) and kernel_sees_all(view, flow.real):
            return self._from_kernels(fused, flow)
        entering = view(flow.stream)
        for layer, watched in enumerate(blocks):
            with self._watching(layer, watched):
                flow = model.through(watched.block, flow)
            leaving = view(flow.stream)
            self._geometry.add(layer, entering, leaving)
            entering = leaving
        depth, device = len(model.blocks), entering.device
        tables = [
            self._geometry.table(depth, len(GEOMETRY_COLUMNS), device),
            self._norm_inputs.table(len(BRANCHES) * depth, 1, device).view(depth, -1),
            self._branches.table(len(BRANCHES) * depth, 1, device).view(depth, -1),
            self._attention.table(depth, len(ATTENTION_COLUMNS), device),
        ]
        columns = dict(zip(INSIDE_COLUMNS, torch.cat(tables, dim=1).T, strict=True))
        return columns | self._recorded.columns(depth)

    def _from_kernels(self, blocks: list[FusedBlock], flow: Flow) -> dict[str, Tensor]:
        """Where all blocks are fused, their kernel reports what the hooks would see, and sooner."""
        entering, squares = flow.stream, []
        for layer, block in enumerate(blocks):
            inside = block.inside(entering, flow.context.rotation)
            self._geometry.add(layer, entering, inside.leaving)
            self._attention.add(layer, inside.logits)
            squares.append(inside.squares)
            entering = inside.leaving
        norm_inputs, skips, branches = torch.stack(squares).sqrt().unbind(1)
        tables = [
            self._geometry.table(len(blocks), len(GEOMETRY_COLUMNS), entering.device),
            norm_inputs.float() / math.sqrt(entering.numel()),
            (branches / skips.where(skips > 0, math.nan)).float(),
            self._attention.table(len(blocks), len(ATTENTION_COLUMNS), entering.device),
        ]
        return dict(zip(INSIDE_COLUMNS, torch.cat(tables, dim=1).T, strict=True))

    @contextmanager
    def _watching(self, layer: int, watched: Watched) -> Iterator[None]:
        block = watched.block
        hooks = [norm.register_forward_hook(self._on_norm) for norm in watched.norms]
        # With a forward of its own, an attention may never use its logits().
        if not block.attn.attend.overrides("forward"):
            hooks.append(block.attn.attend.register_forward_pre_hook(self._on_attend))
        # `write` and `record` take no hook, so an attribute of the instance stands in front of each.
        for module in watched.recorders:
            vars(module)["record"] = partial(self._recorded.add, layer)
        links = {link for link, _ in block.sublayers}
        for link in links:
            vars(link)["write"] = partial(self._on_write, link.write)
        try:
            yield
        finally:
            for link in links:
                del vars(link)["write"]
            for module in watched.recorders:
                del vars(module)["record"]
            for hook in hooks:
                hook.remove()

    def _on_norm(self, norm: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        if inputs and inputs[0].shape[-3:-1] == self._tokens.shape:
            self._norm_calls.append((inputs[0], output))

    def _on_write(self, write: Callable[..., Stream], stream: Stream, update: Tensor, memo: Any) -> Stream:
        written = write(stream, update, memo)
        for norm_input, _ in self._norm_calls:
            self._norm_inputs.add(self._sublayer, norm_input)
        joined = self._before_closing_norm(written)
        self._recorded.paused = True
        alone = self._before_closing_norm(write(stream, torch.zeros_like(update), memo))
        self._recorded.paused = False
        self._branches.add(self._sublayer, alone, joined)
        self._sublayer += 1
        return written

    def _before_closing_norm(self, written: Stream) -> Tensor:
        """The sum itself where a norm follows it, as in Post-LN: past the norm no ratio could exceed 2."""
        calls, self._norm_calls = self._norm_calls, []
        view = self._model.placement.view
        if calls and calls[-1][1] is written:
            return view(calls[-1][0])
        seen = view(written)
        if calls and seen is not written and calls[-1][1].shape == seen.shape:
            # One of several streams, as in ResiDual: the norm's output was copied into place.
            return torch.where((calls[-1][1] == seen).all(), calls[-1][0], seen)
        return seen

    def _on_attend(self, attend: nn.Module, inputs: tuple[Any, ...]) -> None:
        assert isinstance(attend, Attention)
        q, k, _, allowed, carried = inputs
        # A method's own logits may depend on a query's position, so they get all the queries.
        sampled = slice(None) if attend.fused else self._queries
        if attend.fused and self._queries.step > 1:
            if allowed is None and attend.causal:
                positions = torch.arange(k.shape[2], device=k.device)
                allowed = positions[:, None] >= positions
            q, allowed = (x if x is None else x[..., self._queries, :] for x in (q, allowed))
        with torch.autocast(q.device.type, enabled=False):
            logits, _ = attend.logits(statistics.wide(q), statistics.wide(k), carried)
        self._attention.add(self._sublayer // len(BRANCHES), attend.masked(logits, allowed)[..., sampled, :])
