"""The points of the charts that pool runs. The page and the printed figures draw them, and compute none.

A point always stands for all of its runs. A reader may hide it, but a mean over only the seeds that pass a filter
would flatter a method that often fails.
"""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from normlab.comparisons import Group, Interval
from normlab.comparisons.groups import RECOVERED
from normlab.comparisons.rates import RATE
from normlab.report.run_set import Entry, RunSet
from normlab.report.summary import outcome_counts
from normlab.report.traces import Trace


@dataclass(frozen=True)
class Point:
    """The final loss of one configuration, as in the tables."""

    seeds: list[Entry]
    """Those that have ended."""
    loss: Interval | None
    is_best_rate: bool
    covers: list[Entry]
    """The seeds, and the runs that chose their rate."""

    @property
    def rates(self) -> str:
        """For example "0.001/0.003", where the seeds were given different ones."""
        return "/".join(dict.fromkeys(entry.settings.get(RATE, "") for entry in self.seeds))

    @property
    def diverged(self) -> int:
        return sum(entry.ending == "diverged" for entry in self.seeds)

    @property
    def all_learned(self) -> bool:
        """And none of them after a blow-up."""
        return all(entry.ending == "learned" for entry in self.seeds)


def loss_points(run_set: RunSet, best_rate: bool = False) -> list[Point]:
    """With `best_rate`, one point for all rates of a configuration: each seed at the rate that others chose."""
    comparison, entry_of = run_set.comparison, {entry.run: entry for entry in run_set.entries}
    best = {sweep.best for sweep in comparison.rates if sweep.edge != "only"}

    def ended(*groups: Group) -> list[Entry]:
        return [entry_of[run] for group in groups for run in group.runs if entry_of[run].has_ended]

    # A study's final runs have one rate each, which its tuning chose.
    sources = [(sweep.judged, sweep.groups) for sweep in comparison.rates if best_rate]
    return [
        Point(seeds, group.loss, group in best, ended(*tried))
        for group, tried in sources or [(group, [group]) for group in comparison.groups]
        if (seeds := ended(group))
    ]


@dataclass(frozen=True)
class Cell:
    """Of a stability map."""

    learned: int
    judged: int
    loss: float | None
    """The mean over the runs that learned, or if none did, over those that stalled."""
    blown: int
    """How many learned only after a blow-up."""
    others: str
    """The outcomes of the runs that did not simply learn."""

    @classmethod
    def of(cls, entries: list[Entry]) -> Self:
        judged = [entry for entry in entries if entry.is_judged]
        learned = [entry for entry in judged if entry.has_learned]
        losses = [entry.loss for entry in learned or judged if entry.loss is not None]
        return cls(
            len(learned),
            len(judged),
            statistics.fmean(losses) if losses else None,
            sum(entry.ending == RECOVERED for entry in learned),
            outcome_counts(entry for entry in entries if entry.ending != "learned"),
        )

    @property
    def text(self) -> str:
        return f"{self.learned} of {self.judged}" if self.judged else "–"

    @property
    def share(self) -> str:
        if not self.judged:
            return "unjudged"
        return "all" if self.learned - self.blown == self.judged else "some" if self.learned else "none"


@dataclass(frozen=True)
class Band:
    """The seeds of one configuration over time: their median, and their lowest and highest value."""

    seeds: list[Entry]
    curve: Trace
    alive: NDArray[Any]
    """How many seeds have a value at each step."""


def bands(run_set: RunSet, curves: Mapping[Entry, Trace]) -> list[Band]:
    return [
        _band({entry: curves[entry] for entry in seeds if curves[entry].window == window})
        for seeds in run_set.by(run_set.swept, curves)
        for window in sorted({curves[entry].window for entry in seeds})
    ]


def _band(curves: dict[Entry, Trace]) -> Band:
    steps = np.unique(np.concatenate([curve.steps for curve in curves.values()]))
    middle, low, high = table = np.full((3, len(curves), len(steps)), np.nan)
    for seed, (entry, curve) in enumerate(curves.items()):
        table[:, seed, np.searchsorted(steps, curve.steps)] = curve.middle, curve.low, curve.high
        if entry.ending in ("diverged", "stalled"):
            # A seed that died keeps its last value, or the line would jump to the survivors' and flatter the method.
            middle[seed, steps > curve.steps[-1]] = curve.middle[-1]
    pooled = Trace(steps, np.nanmedian(middle, 0), np.nanmin(low, 0), np.nanmax(high, 0), curve.window)
    return Band(list(curves), pooled, np.isfinite(low).sum(0))
