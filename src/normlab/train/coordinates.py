"""One model's activations, and their change, over its first training steps."""

from collections.abc import Callable

import torch
from torch import Tensor

from normlab.config import Config
from normlab.data import Batches, load_corpus
from normlab.errors import Refused
from normlab.probe.batch import DeviceBatch
from normlab.probe.passes import Traceless
from normlab.train import machine
from normlab.train.step import Stepper
from normlab.train.world import World


def measure(
    config: Config, threads: int | None, notify: Callable[[str], None]
) -> list[dict[str, float]] | Refused:
    """A row for each step from 0, with the columns of runs.columns.COORDINATES, on one validation batch."""
    device, corpus = machine.choose_device(config), load_corpus(config, notify)
    batches = Batches(corpus, config)
    held_out = DeviceBatch.of(batches.validation()[0], device)
    with machine.cpu_for_training(threads), torch.random.fork_rng([] if device.type == "cpu" else [device]):
        try:
            stepper = Stepper(config, corpus.vocab_size, World(device))
        except Refused as refusal:
            return refusal
        model, traceless = stepper.model, Traceless(stepper.model)

        def activations() -> dict[str, Tensor]:
            streams: list[Tensor] = []
            with machine.measuring(config, device), traceless():
                logits = model(held_out.tokens, held_out.real, held_out.picked, streams.append)
                stream = model.placement.view(streams[-1])
            return {
                "stream": stream if held_out.real is None else stream[held_out.real],
                "logits": logits.float(),
            }

        start, rows = activations(), []
        for step in range(config.steps + 1):
            if step:
                stepper(step, batches.train(step))
            row: dict[str, float] = {"step": step}
            for name, now in activations().items():
                row |= {
                    name: now.abs().mean().item(),
                    f"{name}_change": (now - start[name]).abs().mean().item(),
                }
            rows.append(row)
    return rows
