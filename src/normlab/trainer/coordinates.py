"""One model's activations, and their change, over its first training steps."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from normlab.config import Config
from normlab.data import Batches, load_corpus
from normlab.errors import Refused
from normlab.probe.batch import DeviceBatch
from normlab.probe.passes import Traceless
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
    with machine.cpu_for_training(threads), torch.random.fork_rng([] if device.type == "cpu" else [device]):
        try:
            stepper = Stepper(config, corpus.vocab_size, World(device))
        except Refused as refusal:
            return refusal
        model, traceless = stepper.model, Traceless(stepper.model)

        initial_head = [p.detach().clone() for p in model.head.parameters()]
        rows, start = [], None
        for step in range(config.steps + 1):
            if step:
                stepper(step, batches.train(step))
            streams: list[Any] = []
            with machine.measuring(config, device), traceless():
                logits = model(held_out.tokens, held_out.real, held_out.picked, streams.append).float()
                # Not the logits of step 0: what the stream's change does to a random head fades as
                # 1 / sqrt(width) under muP, and would tilt the slope at small widths.
                with model.head.register_forward_hook(
                    lambda _, inputs, __: F.linear(inputs[0], *initial_head)
                ):
                    untrained = model.read_out(streams[-1], held_out.picked).float()
                stream = model.placement.view(streams[-1])
            stream = stream if held_out.real is None else stream[held_out.real]
            start = stream if start is None else start
            values = {
                "stream": stream,
                "stream_change": stream - start,
                "logits": logits,
                "logits_change": logits - untrained,
            }
            rows.append({"step": step} | {name: x.abs().mean().item() for name, x in values.items()})
    return [row | {ALTERED: alterations(config.flat(), model.scales_branches)} for row in rows]
