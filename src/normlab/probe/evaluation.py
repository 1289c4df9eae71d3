"""What a fixed piece of validation text says about each layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from normlab.config import Config
from normlab.model.layout import Layout
from normlab.model.passes import Traceless
from normlab.model.stream import Context, Flow, Stream, shapes
from normlab.probe.activations import wide, without_padding
from normlab.probe.batch import DeviceBatch
from normlab.probe.norms import norms, scaled_norm

# With this many targets, the cost of dropping a quiet layer has a standard error of about 0.001 nats.
_LEAST_TARGETS, _LEAST_ROWS = 1024, 16
# A few targets carry most of the variance, and a smaller sample often holds none of them.
_TARGETS_FOR_AN_ERROR = 200
# Dropping 48 layers takes 24 passes over the text. At this share of the training tokens, that adds about 1%.
_LONG_RUN_SHARE, _LONG_RUN_MOST = 1 / 600, 4096
_PASSES, _FEWEST_DROPPED = 24, 16
# Joining small batches saves calls, until they outgrow the CPU's cache.
_JOINED_TOKENS_ON_CPU, _JOINED_TOKENS = 2048, 8192


class ValidationProbes(ABC):
    """Build it while the model still has its initial weights: the model update is measured from them."""

    def __init__(self, layout: Layout, config: Config, validation: list[DeviceBatch]) -> None:
        self._layout, self._config, self._traceless = layout, config, Traceless(layout.model)
        self._blocks: list[Any] = [block.module for block in layout.blocks]
        self._batches = list(_first_rows(validation, probe_rows(config, validation)))
        self._targets = sum(len(batch.targets) for batch in self._batches)
        self._real_tokens = sum(b.tokens.numel() if b.real is None else b.real.sum() for b in self._batches)
        with self._traceless():
            self._initial = [self._read(batch, lens=False)[0] for batch in self._batches]

    def measure(self) -> tuple[Tensor, Tensor]:
        """The model update, and the logit lens's loss at each layer."""
        changes, losses = [], []
        with self._traceless():
            for batch, initial in zip(self._batches, self._initial, strict=True):
                hidden, by_layer = self._read(batch, lens=True)
                losses += [each.sum() for each in by_layer]
                changes.append(hidden - initial)
        update = scaled_norm(norms(changes)) / (self._real_tokens * changes[0].shape[-1]) ** 0.5
        return update, torch.stack(losses).view(len(self._batches), -1).sum(0).float() / self._targets

    def drop_layers(self) -> tuple[Tensor, Tensor]:
        """The loss without each layer minus the intact loss, and the standard error of that paired difference.

        Both are NaN for the layers that are not tried.
        """
        depth = len(self._blocks)
        tokens = sum(batch.tokens.numel() for batch in self._batches)
        tried = evenly_spaced(depth, layers_to_drop(self._config, tokens))
        deltas, errors = torch.full((2, depth), math.nan, device=self._initial[0].device)
        if tried:
            with self._traceless():
                rises = self._rises(tried)
            deltas[tried] = rises.mean(1).float()
            if self._targets >= _TARGETS_FOR_AN_ERROR:
                errors[tried] = rises.std(1).float() / self._targets**0.5
        return deltas, errors

    def _rises(self, tried: list[int]) -> Tensor:
        """[tried, targets]: how much each target's loss rises without each of these layers."""
        return torch.cat([self._rises_in(tried, batch) for batch in self._batches], dim=1)

    @abstractmethod
    def _read(self, batch: DeviceBatch, lens: bool) -> tuple[Tensor, list[Tensor]]:
        """What the head reads, with zeros at padding; and with `lens`, the targets' losses at each layer."""

    @abstractmethod
    def _rises_in(self, tried: list[int], batch: DeviceBatch) -> Tensor: ...


class Evaluation(ValidationProbes):
    """For a model that can be run one block at a time."""

    def __init__(self, layout: Layout, config: Config, validation: list[DeviceBatch]) -> None:
        assert layout.stages is not None
        self._model = layout.stages
        super().__init__(layout, config, validation)

    def _read(self, batch: DeviceBatch, lens: bool) -> tuple[Tensor, list[Tensor]]:
        flow, losses = self._model.embed(batch.tokens, batch.real), []
        for block in self._blocks:
            flow = self._model.through(block, flow)
            if lens:
                losses.append(self._losses(flow.stream, batch))
        return self._hidden(flow), losses

    def _rises_in(self, tried: list[int], batch: DeviceBatch) -> Tensor:
        """Each variant leaves the intact pass at its layer, and travels on in one batch with a few others."""
        model, rows = self._model, len(batch.tokens)
        batch_statistics = any(method.about.batch_statistics for method in self._config.methods)
        most_tokens = _JOINED_TOKENS_ON_CPU if batch.tokens.is_cpu else _JOINED_TOKENS
        together = 1 if batch_statistics else max(1, most_tokens // batch.tokens.numel())
        intact = model.embed(batch.tokens, batch.real)
        groups: list[Flow] = []
        alone: dict[int, Tensor] = {}
        for layer, block in enumerate(self._blocks):
            groups = [self._through([block], group) for group in groups]
            entering, intact = intact, self._through([block], intact)
            if layer not in tried:
                continue
            if shapes(entering.stream) != shapes(intact.stream):
                # Later blocks count on the states that this one adds.
                entering = replace(entering, stream=block.without_branches(entering.stream))
            passes_up = intact.context.carried is not None or intact.context.kept is not None
            if isinstance(intact.stream, tuple) or passes_up:
                last = self._through(self._blocks[layer + 1 :], entering)
                alone[layer] = self._losses(last.stream, batch)
            elif groups and groups[-1].stream.shape[-3] < together * rows:
                groups[-1] = _joined(groups[-1], entering)
            else:
                groups.append(entering)
        streams = (stream for group in groups for stream in group.stream.split(rows, dim=-3))
        losses = [alone[layer] if layer in alone else self._losses(next(streams), batch) for layer in tried]
        return torch.stack(losses) - self._losses(intact.stream, batch)

    def _through(self, blocks: Iterable[nn.Module], flow: Flow) -> Flow:
        self._model.batch.real = flow.real
        for block in blocks:
            flow = self._model.through(block, flow)
        return flow

    def _hidden(self, flow: Flow) -> Tensor:
        return without_padding(self._model.placement.exit(flow.stream), flow.real)

    def _losses(self, stream: Stream, batch: DeviceBatch) -> Tensor:
        logits = self._model.read_out(stream, batch.picked)
        return batch.losses(wide(logits))


def probe_rows(config: Config, validation: list[DeviceBatch]) -> int:
    """How many validation sequences to measure on. Targets are counted, since masks and padding thin them out."""
    if config.probe.tokens != "auto":
        return max(1, config.probe.tokens // config.seq_len)
    rows, missing = 0, _LEAST_TARGETS
    for batch in validation:
        if len(batch.targets) >= missing:
            rows += int(batch.picked[missing - 1]) // batch.tokens.shape[1] + 1
            break
        rows, missing = rows + len(batch.tokens), missing - len(batch.targets)
    affordable = min(round(_trained_tokens(config) * _LONG_RUN_SHARE), _LONG_RUN_MOST)
    return max(rows, _LEAST_ROWS, affordable // config.seq_len)


def layers_to_drop(config: Config, tokens: int) -> int:
    """A run so short that layer drop would outlast its training tries fewer layers, and never fewer targets."""
    asked = config.probe.drop_layers
    if config.probe.tokens != "auto":
        return asked
    return min(asked, max(_FEWEST_DROPPED, asked * _trained_tokens(config) // (_PASSES * tokens)))


def _trained_tokens(config: Config) -> int:
    return config.steps * config.batch_size * config.seq_len


def evenly_spaced(depth: int, most: int) -> list[int]:
    """At most `most` layers, from the first to the last."""
    count = min(depth, most)
    return [round(index * (depth - 1) / max(count - 1, 1)) for index in range(count)]


def _joined(first: Flow, second: Flow) -> Flow:
    real, allowed = (
        None if a is None or b is None else torch.cat([a, b])
        for a, b in ((first.real, second.real), (first.context.allowed, second.context.allowed))
    )
    return Flow(
        torch.cat([first.stream, second.stream], dim=-3), real, Context(first.context.rotation, allowed)
    )


def _first_rows(batches: list[DeviceBatch], rows: int) -> Iterator[DeviceBatch]:
    for batch in batches:
        if rows <= 0:
            return
        kept = batch.picked < rows * batch.tokens.shape[1]
        real = None if batch.real is None else batch.real[:rows]
        yield DeviceBatch(batch.tokens[:rows], real, batch.picked[kept], batch.targets[kept], batch.loss)
        rows -= len(batch.tokens)
