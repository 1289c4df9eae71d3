"""One run of a comparison: what is asked for, and what is kept of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from normlab.config import Config
from normlab.config.compose import overlaid
from normlab.config.parse import single_values
from normlab.runs import Run
from normlab.sweeps.grid import compose_cell

Side = tuple[str, ...]
"""A model's settings as `key=value`. Of two for one key, the later wins."""

# Only the final loss is needed. On 65,536 tokens, the choice of validation text adds little to the seeds' noise.
FRUGAL = ("probe.every=0", "logger=none", "eval.every=10000000", "eval.tokens=65536")
TUNING_SEEDS = (0, 1)
# The seeds that one value of seed= stands for.
_BLOCK = 100
_BRANCHES = ("attn_branch_ratio", "ffn_branch_ratio")


def fresh_seeds(count: int) -> range:
    """Seeds that had no part in choosing a rate."""
    return range(len(TUNING_SEEDS), len(TUNING_SEEDS) + count)


def config_of(side: Side) -> Config:
    """A setting that only the other side has a use for is dropped."""
    return compose_cell(reduce(overlaid, (single_values([one]) for one in side), {}), collapse=True)


@dataclass(frozen=True)
class Trial:
    side: Side
    rate: float
    seed: int

    def config(self) -> Config:
        seed = _BLOCK * config_of(self.side).seed + self.seed
        return config_of((*self.side, f"lr={self.rate}", f"seed={seed}"))


@dataclass(frozen=True)
class TrialResult:
    loss: float
    """On validation text. No run counts as worse than its first loss, diverged or not."""
    learned: bool
    train_loss: float = math.nan
    """Over the last tenth of the steps."""
    step_seconds: float = math.nan
    parameters: int = 0
    branch_size: float = math.nan
    """The median ratio of a branch to its stream at the first step, if the probes were on."""

    @classmethod
    def of(cls, run: Run) -> "TrialResult":
        summary, losses = run.summary, run.series("loss")[1]
        first = float(losses[0]) if np.isfinite(losses[0]) else math.log(summary["vocab_size"])
        if summary["val_loss"] is None or summary["outcome"] == "diverged":
            return cls(first, False, first, parameters=summary["parameters"])
        ratios = [run.grid(column)[1][0] for column in _BRANCHES if column in run.layer_columns]
        return cls(
            min(summary["val_loss"], first),
            summary["outcome"] == "learned",
            float(losses[-max(1, len(losses) // 10) :].mean()),
            _step_seconds(run),
            summary["parameters"],
            float(np.median(ratios)) if ratios else math.nan,
        )


def _step_seconds(run: Run) -> float:
    """A reused run may have shared the cores with other programs, which CPU time leaves out."""
    summary = run.summary
    if summary["environment"]["device"] == "cpu" and summary["cpu_s"]:
        return float(summary["cpu_s"] / run.last_step)
    return float(summary["tokens_per_step"] / (summary["tokens_per_s"] or math.nan))


Train = Callable[[Sequence[Trial]], list[TrialResult]]
"""Trains those that it has not seen before, side by side if it can."""
