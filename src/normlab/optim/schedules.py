"""The learning rate's share of its peak after the warm-up. `step` counts from 1."""

import math

from normlab.config import Config
from normlab.config.schema import Handover
from normlab.runs.given import resolve


def learning_rate(config: Config, step: int) -> float:
    rate = _scheduled(config, step)
    return rate * _bridge(config, config.handover, step) if config.handover else rate


def _bridge(config: Config, handover: Handover, step: int) -> float:
    """A factor that starts a branch at its parent's rate, and moves in a straight line to 1."""
    start, left = handover.step, config.steps - handover.step
    parents, own = handover.rate * config.lr, _scheduled(config, start)
    if step <= start or not own or math.isclose(parents, own):
        return 1.0
    # Going up is a second warm-up (Ibrahim et al. 2024, arXiv:2403.08763). Going down has all the steps left.
    length = max(config.warmup_steps, left / 4) if parents < own else left
    return 1 + (parents / own - 1) * max(0.0, 1 - (step - 1 - start) / length)


def _scheduled(config: Config, step: int) -> float:
    warmup = config.warmup_steps
    if step <= warmup:
        return config.lr * step / warmup
    shape = resolve(config.schedule)
    return config.lr * float(shape(step, warmup, config.steps, **config.schedule.params))


def _progress(step: int, start: int, steps: int) -> float:
    """0 at the first step after `start`, and short of 1 at the last, so that no step has rate zero."""
    return max(0, step - 1 - start) / (steps - start)


def cosine(step: int, warmup: int, steps: int, final: float) -> float:
    return final + (1 - final) * (1 + math.cos(math.pi * _progress(step, warmup, steps))) / 2


def linear(step: int, warmup: int, steps: int, final: float) -> float:
    return 1 - (1 - final) * _progress(step, warmup, steps)


def constant(step: int, warmup: int, steps: int) -> float:
    return 1.0


def noam(step: int, warmup: int, steps: int) -> float:
    """The shape of Vaswani et al. 2017, with lr as its peak instead of one derived from the width."""
    return math.sqrt(max(warmup, 1) / step)


def wsd(step: int, warmup: int, steps: int, decay: float, final: float) -> float:
    return linear(step, max(warmup, steps - math.ceil(decay * steps)), steps, final)
