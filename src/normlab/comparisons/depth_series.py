"""Frontier searches that differ only in depth and seed: what each measured, and commands that add to them."""

import math
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from normlab.comparisons.factors import BRANCH, SEED, SOURCE, Settings, factors, frozen, settings_table
from normlab.comparisons.frontier import Bracket, brackets, varies_within_a_cell, whole_loss
from normlab.comparisons.names import typed_label
from normlab.config.overrides import key_of, spell
from normlab.judge.record import thresholds_of
from normlab.judge.settings import own_overrides
from normlab.runs import Run
from normlab.runs.private import without_paths

MARGIN = "judge.margin"
# How far a suggested search may go from its first rate. Going down costs whole runs, and going up only short ones.
_DOWN, _UP = 16, 256


@dataclass(frozen=True)
class RateRange:
    """A learning rate that lies between `low` and `high`."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2g} ({self.low:.2g} to {self.high:.2g})"


@dataclass(frozen=True, eq=False)
class DepthSeries:
    settings: Settings
    """What the runs share."""
    label: str
    """The settings that tell it from the other series; empty if there are none."""
    cells: list[Bracket]
    """One for each depth and seed, by depth."""

    def command(self, words: Sequence[str], like: Bracket, **changes: Any) -> str:
        """`normlab WORDS` with the settings and the folder of a cell. A list is swept."""
        run = like.runs[0]
        changes |= {"out": str(run.path.parent)}
        kept = [one for one in own_overrides(run) or [] if key_of(one) not in changes]
        changed = [
            f"{key}={','.join(map(str, value))}" if isinstance(value, list) else spell(key, value)
            for key, value in changes.items()
        ]
        return shlex.join(["normlab", *words, *kept, *changed])

    def search(self, like: Bracket, rate: float | None = None, **changes: Any) -> str:
        """A search that starts at `rate`, or else at the cell's lowest loss, so that it finds its runs again."""
        rate = rate or min(like.runs, key=whole_loss).config["lr"]
        ends = ["--low", f"{rate / _DOWN:.3g}", "--high", f"{rate * _UP:.3g}"]
        return self.command(["frontier", "--best", *ends], like, lr=rate, **changes)


def depth_series(runs: Iterable[Run]) -> list[DepthSeries]:
    """Branches, and runs that normlab did not train, are left out."""
    runs = [run for run in runs if run.summary.get(SOURCE) == "train" and not run.summary.get("parent")]
    groups: dict[Hashable, list[tuple[Run, Settings]]] = defaultdict(list)
    # The labels go into a figure.
    for run, settings in zip(runs, settings_table(list(map(without_paths, runs))), strict=True):
        apart = ("depth", SEED, BRANCH, SOURCE)
        shared = {k: v for k, v in settings.items() if k not in apart and not varies_within_a_cell(k)}
        # The margin leaves a run as it is, but decides which rates count as having learned.
        shared[MARGIN] = thresholds_of(run).margin
        groups[frozenset((key, frozen(value)) for key, value in shared.items())].append((run, shared))
    firsts = [group[0] for group in groups.values()]
    keys = factors([run for run, _ in firsts], [shared for _, shared in firsts])
    found = [
        DepthSeries(
            shared,
            typed_label({key: shared.get(key) for key in keys}, (run for run, _ in group)),
            sorted(brackets(run for run, _ in group), key=_place),
        )
        for group, (_, shared) in zip(groups.values(), firsts, strict=True)
    ]
    return sorted((one for one in found if one.cells), key=lambda one: one.label)


def _place(cell: Bracket) -> tuple[int, int]:
    return depth_of(cell), cell.settings[SEED]


def depth_of(cell: Bracket) -> int:
    return int(cell.settings["depth"])


def rates_of(cell: Bracket) -> list[float]:
    return sorted({run.config["lr"] for run in cell.runs})


def highest_rate(cell: Bracket) -> RateRange | None:
    """The middle of the bracket; None if it is open."""
    if not (cell.learned and cell.fails):
        return None
    return RateRange(math.sqrt(cell.learned * cell.fails), cell.learned, cell.fails)


def best_rate(cell: Bracket) -> RateRange | None:
    """It lies nearer to the best rate tried than to its neighbours. None unless it has one on each side."""
    rates = rates_of(cell)
    if cell.best is None or cell.best in (rates[0], rates[-1]):
        return None
    at = rates.index(cell.best)
    below, best, above = around = rates[at - 1 : at + 2]
    losses = {run.config["lr"]: whole_loss(run) for run in cell.runs if run.summary["outcome"] == "learned"}
    # A parabola suits a smooth minimum, but not the cliff before a collapse.
    if all(math.isfinite(losses.get(rate, math.inf)) for rate in around):
        curve, slope, _ = np.polyfit(np.log(around), [losses[rate] for rate in around], 2)
        best = math.exp(-slope / (2 * curve)) if losses[below] > losses[best] else best
    return RateRange(best, math.sqrt(below * cell.best), math.sqrt(cell.best * above))
