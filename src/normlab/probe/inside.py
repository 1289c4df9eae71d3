"""What happens inside the blocks, seen through hooks that live for one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from normlab.kernels.inside import can_look_inside, look_inside
from normlab.model.attention import AttentionBranch
from normlab.model.attentions.base import Attention
from normlab.model.layout import BlockLayout, Layout
from normlab.model.norms.none import NoNorm
from normlab.model.passes import Traceless, outermost_norms
from normlab.model.stream import Flow, Stream
from normlab.probe.activations import Stacked, first_rows, relative_change, rms, sampled_queries, wide
from normlab.probe.batch import DeviceBatch
from normlab.probe.measuring import Statistics
from normlab.probe.recorded import MethodColumns, recorders
from normlab.probe.streams import kernel_sees_all
from normlab.probe.tensors import Columns


class Watched:
    """The modules of a block that the pass listens to."""

    def __init__(self, layout: BlockLayout) -> None:
        self.block = block = layout.module
        self.branches = [branch.name for branch in layout.branches]
        self.links = {link for link, _ in cast(Any, block).sublayers}
        self.recorders = recorders(block)
        attentions = [one.module for one in layout.branches if isinstance(one.module, AttentionBranch)]
        # With a forward of its own, an attention may never use its logits().
        self.attends = [one.attend for one in attentions if not one.attend.overrides("forward")]
        on_heads = [part for one in attentions for part in (one.qk_norm, one.qkv_norm, one.attend)]
        apart = {module for part in on_heads if part is not None for module in part.modules()}
        self.norms = [n for n in outermost_norms(block) if n not in apart and not isinstance(n, NoNorm)]


class ExtraPass:
    """An extra forward pass of a model that has `stages`, on the first quarter of a batch."""

    def __init__(self, layout: Layout, statistics: Statistics) -> None:
        self._layout, self._statistics = layout, statistics
        self._watched, self._traceless = list(map(Watched, layout.blocks)), Traceless(layout.model)

    def measure(self, batch: DeviceBatch, batch_size: int) -> Columns:
        """The statistics of forward passes, the sub-layers' columns, and the numbers that the methods record."""
        rows = first_rows(batch_size)
        real = None if batch.real is None else batch.real[rows].bool()
        with self._traceless():
            return InsidePass(self._layout, self._watched, self._statistics, batch.tokens[rows], real).run()


class InsidePass:
    def __init__(
        self,
        layout: Layout,
        blocks: list[Watched],
        statistics: Statistics,
        tokens: Tensor,
        real: Tensor | None,
    ) -> None:
        assert layout.stages is not None
        self._model, self._view, self._blocks = layout.stages, layout.view, blocks
        self._tokens, self._real, self._queries = tokens, real, sampled_queries(tokens.shape[1])
        real_queries = None if real is None else real[:, self._queries]

        def modules(rows: Sequence[int]) -> list[nn.Module]:
            return [blocks[row].block for row in rows]

        self._streams = Stacked(lambda rows, x, y: statistics.of_streams(modules(rows), x, y, real))
        self._attention = Stacked(lambda rows, x: statistics.of_logits(modules(rows), x, real_queries))
        self._norm_inputs = Stacked(lambda _, x: {"norm_input_rms": rms(x, real)})
        self._branches = Stacked(lambda _, x, y: {"branch_ratio": relative_change(x, y, real)})
        self._recorded = MethodColumns(tokens, real)
        self._sublayer = 0
        self._norm_calls: list[tuple[Tensor, Tensor]] = []

    def run(self) -> Columns:
        flow, depth, device = (
            self._model.embed(self._tokens, self._real),
            len(self._blocks),
            self._tokens.device,
        )
        can_look = (can_look_inside(watched.block, flow.stream, flow.context) for watched in self._blocks)
        if kernel_sees_all(self._view, flow.real) and all(can_look):
            by_sublayer = self._through_kernels(flow)
        else:
            by_sublayer = self._through_hooks(flow)
        return {
            **self._streams.columns(depth, device),
            **self._attention.columns(depth, device),
            **{
                f"{branch}_{name}": values
                for name, table in by_sublayer.items()
                for branch, values in zip(self._blocks[0].branches, table.view(depth, -1).T, strict=True)
            },
            **self._recorded.columns(depth),
        }

    def _through_hooks(self, flow: Flow) -> Columns:
        entering = self._view(flow.stream)
        for layer, watched in enumerate(self._blocks):
            with self._watching(layer, watched):
                flow = self._model.through(watched.block, flow)
            leaving = self._view(flow.stream)
            self._streams.add(layer, entering, leaving)
            entering = leaving
        count, device = sum(len(watched.branches) for watched in self._blocks), entering.device
        without_norms = {"norm_input_rms": torch.full((count,), math.nan, device=device)}
        return (
            without_norms | self._norm_inputs.columns(count, device) | self._branches.columns(count, device)
        )

    def _through_kernels(self, flow: Flow) -> Columns:
        """Where all blocks are plain, their kernel reports what the hooks would see, and sooner."""
        entering, norms = flow.stream, []
        for layer, watched in enumerate(self._blocks):
            inside = look_inside(watched.block, entering, flow.context)
            self._streams.add(layer, entering, inside.leaving)
            self._attention.add(layer, inside.logits)
            norms.append(inside.norms)
            entering = inside.leaving
        norm_inputs, skips, branches = torch.stack(norms).unbind(1)
        return {
            "norm_input_rms": norm_inputs.float() / math.sqrt(entering.numel()),
            "branch_ratio": (branches / skips.where(skips > 0, math.nan)).float(),
        }

    @contextmanager
    def _watching(self, layer: int, watched: Watched) -> Iterator[None]:
        hooks = [norm.register_forward_hook(self._on_norm) for norm in watched.norms]
        hooks += [one.register_forward_pre_hook(partial(self._on_attend, layer)) for one in watched.attends]
        # `write` and `record` take no hook, so an attribute of the instance stands in front of each.
        for module in watched.recorders:
            vars(module)["record"] = partial(self._recorded.add, layer)
        for link in watched.links:
            vars(link)["write"] = partial(self._on_write, link.write)
        try:
            yield
        finally:
            for link in watched.links:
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
        view = self._view
        if calls and calls[-1][1] is written:
            return view(calls[-1][0])
        seen = view(written)
        if calls and seen is not written and calls[-1][1].shape == seen.shape:
            # One of several streams, as in ResiDual: the norm's output was copied into place.
            return torch.where((calls[-1][1] == seen).all(), calls[-1][0], seen)
        return seen

    def _on_attend(self, layer: int, attend: nn.Module, inputs: tuple[Any, ...]) -> None:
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
            logits, _ = attend.logits(wide(q), wide(k), carried)
        self._attention.add(layer, attend.masked(logits, allowed)[..., sampled, :])
