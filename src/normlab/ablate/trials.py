"""One run of a comparison: what is asked for, and what is kept of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from normlab.config import Config
from normlab.config.compose import compose
from normlab.config.parse import single_values
from normlab.runs import Run

Side = tuple[str, ...]
"""A model's settings as `key=value`. Of two for one key, the later wins."""

# Only the final loss is needed. On 65,536 tokens, the choice of validation text adds little to the seeds' noise.
FRUGAL = ("probe.every=0", "logger=none", "eval.every=10000000", "eval.tokens=65536")
TUNING_SEEDS = (0, 1)
# The seeds that one value of seed= stands for.
_BLOCK = 100


def fresh_seeds(count: int) -> range:
    """Seeds that had no part in choosing a rate."""
    return range(len(TUNING_SEEDS), len(TUNING_SEEDS) + count)


def config_of(side: Side) -> Config:
    """A setting that only the other side has a use for is dropped."""
    return compose(single_values(side), collapse=True)


@dataclass(frozen=True)
class Trial:
    side: Side
    rate: float
    seed: int

    def config(self) -> Config:
        seed = _BLOCK * config_of(self.side).seed + self.seed
        return config_of((*self.side, f"lr={self.rate}", f"seed={seed}"))


@dataclass(frozen=True)
class Result:
    loss: float
    """On validation text. No run counts as worse than its first loss, diverged or not."""
    learned: bool
    train_loss: float = math.nan
    """Over the last tenth of the steps."""

    @classmethod
    def of(cls, run: Run) -> "Result":
        losses, final = run.series("loss")[1], run.summary["val_loss"]
        first = float(losses[0]) if np.isfinite(losses[0]) else math.log(run.summary["vocab_size"])
        if final is None or run.summary["outcome"] == "diverged":
            return cls(first, False, first)
        recent = float(losses[-max(1, len(losses) // 10) :].mean())
        return cls(min(final, first), run.summary["outcome"] == "learned", recent)


Train = Callable[[Sequence[Trial]], list[Result]]
"""Trains those that it has not seen before, side by side if it can."""
