"""One model's activations, and their change, over its first training steps."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from normlab.config import Config
from normlab.data import Batches, load_corpus
from normlab.errors import Refused
from normlab.model import factory
from normlab.model.layout import Layout
from normlab.model.passes import Traceless, forked_generators
from normlab.probe.batch import DeviceBatch
from normlab.runs.labels import ALTERED, alterations
from normlab.trainer import machine
from normlab.trainer.limits import check_memory
from normlab.trainer.step import Stepper
from normlab.trainer.world import World


def measure(
    config: Config, threads: int | None, notify: Callable[[str], None]
) -> list[dict[str, Any]] | Refused:
    """A row for each step from 0, with the columns of runs.columns.COORDINATES, on one validation batch."""
    device, corpus = machine.choose_device(config), load_corpus(config, notify)
    check_memory(config, corpus.vocab_size, machine.gpu_memory(config), notify)
    batches = Batches(corpus, config)
    held_out = DeviceBatch.of(batches.validation()[0], device)
    with machine.cpu_for_training(threads), forked_generators(device):
        try:
            stepper = Stepper(factory.build(config, corpus.vocab_size), config, World(device))
        except Refused as refusal:
            return refusal
        layout, traceless = stepper.layout, Traceless(stepper.model)
        initial_head = copy.deepcopy(layout.head)
        rows, start = [], None
        for step in range(config.steps + 1):
            if step:
                stepper(step, batches.train(step))
            streams: list[Any] = []
            with machine.measuring(config, device), traceless():
                logits = layout.logits(
                    held_out.tokens, held_out.real, held_out.picked, streams.append
                ).float()
                stream = layout.view(streams[-1])
            # Not the logits of step 0: what the stream's change does to a random head fades as
            # 1 / sqrt(width) under muP, and would tilt the slope at small widths.
            with machine.measuring(config, device), traceless():
                untrained = _logits_under(initial_head, layout, held_out)
            stream = stream if held_out.real is None else stream[held_out.real]
            start = stream if start is None else start
            values = {
                "stream": stream,
                "stream_change": stream - start,
                "logits": logits,
                "logits_change": logits - untrained,
            }
            rows.append({"step": step} | {name: x.abs().mean().item() for name, x in values.items()})
    return [row | {ALTERED: alterations(config.flat(), layout.scales_branches)} for row in rows]


def _logits_under(head: nn.Module | None, layout: Layout, batch: DeviceBatch) -> Tensor:
    """With `head` in the place of the model's own."""
    if head is None or layout.head is None:
        raise Refused("The coordinate check needs to know which module is the model's head.")
    with layout.head.register_forward_hook(lambda _, inputs, __: head(*inputs)):
        return layout.logits(batch.tokens, batch.real, batch.picked).float()
