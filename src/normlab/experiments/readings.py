"""What a study's runs say about one check, before any bound is applied."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from normlab.comparisons import Interval, interval
from normlab.comparisons.rates import edge_of
from normlab.errors import ConfigError
from normlab.experiments.measures import BEST_RATE, SENSITIVITY
from normlab.experiments.spec import Check


@dataclass(frozen=True)
class Sample:
    """One seed of one cell: a run, or a model measured at initialisation."""

    part: str
    settings: Mapping[str, Any]
    measure: Callable[[str], float]
    early_ending: str = ""
    learned: bool | None = None
    """None for a model that is not trained."""
    edge: str | None = None
    """Where the cell's best rate lay among those that tuning tried; None if inside, or not tuned."""
    tuning_seeds: int = 0

    def matches(self, part: str | None, wanted: Mapping[str, Any]) -> bool:
        return part in (None, self.part) and all(self.settings.get(key) == wanted[key] for key in wanted)


@dataclass(frozen=True)
class CellReading:
    seeds: int
    mean: float | None
    learned: bool | None
    """On every seed; None for a model that is not trained."""
    edge: str | None


@dataclass(frozen=True)
class Reading:
    estimate: Interval | None
    """None when the runs that the check names were not made, or one of them has no value."""
    extremes: tuple[float, float] | None
    """The lowest and the highest value of a seed."""
    cells: Sequence[CellReading]
    """That of `of`, and that of `minus` if the check has one."""
    early_endings: Mapping[str, int]
    """The runs behind the numbers, by how they ended early. Those that took all their steps are under ""."""


def read(check: Check, samples: Sequence[Sample]) -> Reading:
    cells = [_by_seed(check, side, samples) for side in check.sides]
    first, *others = measured = [_measured(check, cell) for cell in cells]
    by_seed = [
        value - sum(other[seed] for other in others)
        for seed, value in first.items()
        if all(seed in other for other in others)
    ]
    runs = [[sample for runs in cell.values() for sample in runs] for cell in cells]
    return Reading(
        interval(by_seed),
        (min(by_seed), max(by_seed)) if by_seed else None,
        [_cell(check, *one) for one in zip(runs, measured, strict=True)],
        Counter(sample.early_ending for cell in runs for sample in cell),
    )


def _cell(check: Check, runs: Sequence[Sample], values: Mapping[int, float]) -> CellReading:
    if not runs:
        return CellReading(0, None, None, None)
    edge = runs[0].edge
    if check.measure == SENSITIVITY and values:
        # The sensitivity is measured from the best rate of the grid.
        at = {
            run.settings["lr"]: [one for one in runs if one.settings["lr"] == run.settings["lr"]]
            for run in runs
        }
        best = min(at, key=lambda rate: statistics.fmean(run.measure(SENSITIVITY) for run in at[rate]))
        runs, edge = at[best], edge_of(best, list(at))
    return CellReading(
        # Every later seed repeats the rate that the tuning seeds chose.
        runs[0].tuning_seeds if check.measure == BEST_RATE else len(runs),
        statistics.fmean(values.values()) if values else None,
        None if runs[0].learned is None else all(run.learned for run in runs),
        edge,
    )


def _measured(check: Check, cell: Mapping[int, Sequence[Sample]]) -> dict[int, float]:
    def value(runs: Sequence[Sample]) -> float:
        values = [float(run.measure(check.measure)) for run in runs]
        if check.measure != SENSITIVITY:
            return values[0]
        return statistics.fmean(values) - min(values) if len(values) > 1 else math.nan

    values = {seed: value(runs) for seed, runs in cell.items()}
    # Leaving out the seeds that have no value would flatter a method that often fails.
    return values if all(map(math.isfinite, values.values())) else {}


def _by_seed(check: Check, wanted: Mapping[str, Any], samples: Sequence[Sample]) -> dict[int, list[Sample]]:
    """One sample for each seed, or for the sensitivity one at each rate. Parts may share a run."""
    free = "lr" if check.measure == SENSITIVITY else ""
    chosen: dict[int, dict[Any, Sample]] = {}
    for sample in samples:
        if sample.matches(check.part, wanted):
            runs = chosen.setdefault(sample.settings["seed"], {})
            first = next(iter(runs.values()), sample)
            runs[sample.settings.get(free)] = sample
            if differing := [
                key
                for key, value in first.settings.items()
                if key != free and sample.settings.get(key) != value
            ]:
                raise ConfigError(
                    f"The check {check.label!r} fits several cells, which differ in {', '.join(differing)}. "
                    "Name one value of each in its `of`."
                )
    return {seed: list(runs.values()) for seed, runs in chosen.items()}
