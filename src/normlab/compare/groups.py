"""Runs that differ only in their seed, and how two such groups differ."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from normlab.compare.factors import SEED, frozen, label
from normlab.compare.intervals import Interval, interval, paired_difference, unpaired_difference
from normlab.judge.curves import Curve
from normlab.judge.outcome import OUTCOMES
from normlab.judge.record import Record, number
from normlab.runs import Run

ENDINGS = (*OUTCOMES, "crashed", "unfinished")
NOT_APART = "cannot be told apart"


def ending(run: Run) -> str:
    """The recorded outcome, or `crashed` or `unfinished` for a run that did not reach its end."""
    status, outcome = run.summary["status"], run.summary["outcome"]
    if status in ("finished", "stopped"):
        return str(outcome) if outcome in OUTCOMES else "undecided"
    return "crashed" if status == "crashed" else "unfinished"


@dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]
    """The value of each differing key; None where the runs lack it."""
    runs: list[Run]
    metric: str = "val_loss"
    """val_loss, or train_loss: the mean over the last steps, for runs that have no validation."""

    @property
    def label(self) -> str:
        return label(self.settings, list(self.settings)) or "all runs"

    @cached_property
    def counts(self) -> dict[str, int]:
        """Runs by ending, zeros included."""
        tally = Counter(map(ending, self.runs))
        return {name: tally[name] for name in ENDINGS}

    @property
    def outcomes(self) -> str:
        return ", ".join(f"{amount} {name}" for name, amount in self.counts.items() if amount)

    @cached_property
    def losses(self) -> dict[Hashable, float]:
        """Final losses by seed. Diverged, crashed and unfinished runs have none."""
        found = {frozen(run.config.get(SEED, str(run.path))): self._final_loss(run) for run in self.runs}
        return {seed: loss for seed, loss in found.items() if loss is not None}

    @cached_property
    def loss(self) -> Interval | None:
        return interval(self.losses.values())

    @property
    def floor(self) -> float | None:
        floors = [floor for run in self.runs if (floor := number(run.summary.get("floor_loss"))) is not None]
        return statistics.fmean(floors) if floors else None

    @property
    def parameters(self) -> int | None:
        """The model's number of parameters, where the runs that recorded it agree."""
        counts = {number(run.summary.get("parameters")) for run in self.runs} - {None}
        return int(counts.pop() or 0) if len(counts) == 1 else None

    @cached_property
    def capped_loss(self) -> float | None:
        """The mean that ranks groups. No run counts as worse than its first loss, diverged or not."""
        capped = []
        for run in self.runs:
            final, first = self._final_loss(run), run.series("loss")[1][:1]
            bounds = [loss for loss in (final, *first) if loss is not None and math.isfinite(loss)]
            if bounds and (final is not None or ending(run) == "diverged"):
                capped.append(min(bounds))
        return statistics.fmean(capped) if capped else None

    def _final_loss(self, run: Run) -> float | None:
        if ending(run) in ("diverged", "crashed", "unfinished"):
            return None
        if self.metric == "val_loss":
            return number(run.summary.get("val_loss"))
        record = Record(run)
        if run.is_log and np.isfinite(record.loss).any():
            # A log may start mid-run and be sparse, so its end is counted in records, as `explain` does.
            return Curve(record.steps, record.loss).end
        recent = record.recent(record.loss)
        return float(recent.mean()) if len(recent) else None


@dataclass(frozen=True)
class Difference:
    group: Group
    against: Group
    delta: Interval | None
    """The group's loss minus the other's; None when one of them has no loss."""
    paired: bool
    verdict: str
    """better, worse or "cannot be told apart"; else the reason why losses do not decide."""


def difference(group: Group, against: Group) -> Difference:
    """Compare by seed where two seeds or more are shared, else as independent samples."""
    ours, theirs = group.losses, against.losses
    delta, paired = paired_difference(ours, theirs), True
    if ours and theirs and (delta is None or delta.n < min(2, len(ours), len(theirs))):
        delta, paired = unpaired_difference(list(ours.values()), list(theirs.values())), False
    if group.counts["diverged"] or against.counts["diverged"]:
        # The survivors' losses flatter a method that often dies.
        verdict = " against ".join(f"{one.counts['diverged']} of {len(one.runs)}" for one in (group, against))
        verdict = f"diverged: {verdict}"
    elif delta is None:
        verdict = "no loss to compare"
    elif delta.half_width is None:
        verdict = f"{NOT_APART} with one seed"
    elif delta.excludes_zero:
        verdict = "better" if delta.mean < 0 else "worse"
    else:
        verdict = NOT_APART
    return Difference(group, against, delta, paired and delta is not None, verdict)


def best_of(groups: list[Group]) -> Group | None:
    """The group with the lowest capped loss, among those in which some run has a loss."""
    scored = [(group.capped_loss, index) for index, group in enumerate(groups) if group.losses]
    return groups[min(scored)[1]] if scored else None
