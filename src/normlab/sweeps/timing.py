"""The time of a training step, taken afresh: before any run, or since a sweep's runs shared the machine."""

import time
from collections.abc import Sequence

from normlab.config import Config

_TURNS, _STEPS = 5, 8
DEFINITION = f"the fastest of {_TURNS * _STEPS} steps on one thread, timed after the runs in {_TURNS} turns"


def step_ms(configs: Sequence[Config]) -> list[float]:
    """The models take turns, so that a slow minute of the machine does not fall on one of them alone."""
    turns = [[fastest_step(config) for config in configs] for _ in range(_TURNS)]
    return [1000 * min(seconds) for seconds in zip(*turns, strict=True)]


def fastest_step(config: Config) -> float:
    """In seconds. Builds the model anew, so that only one is in memory at a time."""
    from normlab.data import Batches, load_corpus
    from normlab.model import factory
    from normlab.trainer import machine
    from normlab.trainer.step import Stepper
    from normlab.trainer.world import World

    corpus, seconds = load_corpus(config), []
    device = machine.choose_device(config)
    # The runs say so if the kernels are missing.
    with machine.cpu_for_training(threads=1), machine.cpu_kernels(config, device, lambda note: None):
        stepper = Stepper(factory.build(config, corpus.vocab_size), config, World(device))
        batch = Batches(corpus, config).train(1)
        for step in range(1, _STEPS + 1):
            started = time.perf_counter()
            # Reading the result waits for the device.
            stepper(min(step, config.steps), batch).metrics["skipped"].item()
            seconds.append(time.perf_counter() - started)
    return min(seconds)
