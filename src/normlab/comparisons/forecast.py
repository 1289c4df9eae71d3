"""The rates at which a deeper model will learn: those of the deepest frontier search, times depth^(-1/2)."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from normlab.comparisons.depth_series import (
    DepthSeries,
    RateRange,
    best_rate,
    depth_of,
    highest_rate,
    rates_of,
)
from normlab.comparisons.frontier import Bracket
from normlab.errors import RunError
from normlab.judge.formatting import listed

EXPONENT = -0.5
# The range allows for an exponent that is off by this much: from "the same rate" to 1 / depth.
_DOUBT = 0.5
# The frontier search's stride of 4, with room for rates that are rounded to three digits.
_WIDEST_GAP = 4.1


class Unsupported(RunError):
    """The runs do not support a forecast."""

    def __init__(self, reason: str, *commands: str) -> None:
        super().__init__(reason, *commands)
        self.reason, self.commands = reason, commands

    def __str__(self) -> str:
        return "\n  ".join([self.reason, *self.commands])


@dataclass
class Forecast:
    series: DepthSeries
    depth: int
    cells: list[Bracket]
    """The searches that it rests on."""
    highest: RateRange | None = None
    """None where no rate will learn."""
    best: RateRange | None = None
    """Also None where the deepest search did not locate the best rate."""
    notes: list[str] = field(default_factory=list)
    to_locate_best: list[str] = field(default_factory=list)

    @property
    def too_slow(self) -> float | None:
        """The highest rate under all that learned, of those tried at depths that can learn."""
        runs = [run for cell in self.cells if cell.learned for run in cell.runs]
        slowest = min(run.config["lr"] for run in runs if run.summary["outcome"] == "learned")
        return max((run.config["lr"] for run in runs if run.config["lr"] < slowest), default=None)

    @property
    def held_out(self) -> list[Bracket]:
        """Runs at the target depth, which the forecast does not use."""
        return [cell for cell in self.series.cells if depth_of(cell) == self.depth]

    @property
    def test(self) -> str:
        """Runs at the best rate and at both ends of the highest rate's range; a search if no rate will learn."""
        if not self.highest:
            return self.series.search(self.cells[-1], depth=self.depth)
        rates = [self.highest.low, self.highest.high, *([self.best.value] if self.best else [])]
        rounded = sorted({float(f"{rate:.2g}") for rate in rates})
        return self.series.command(
            ["train", "-m"], self.cells[-1], depth=self.depth, lr=rounded, stop_dead=True
        )


def extended(measured: Mapping[int, RateRange], depth: int, exponent: float = EXPONENT) -> RateRange:
    """The rate of the greatest depth in `measured`, carried on to `depth`."""
    deepest = max(measured)
    rate, exponents = measured[deepest], [exponent - _DOUBT, exponent + _DOUBT]
    # The range also holds the searches' own slope. Under a doubling of depth, that is mostly noise.
    if earlier := max((one for one in measured if 2 * one <= deepest), default=None):
        exponents.append(math.log(rate.value / measured[earlier].value, deepest / earlier))
    reach = depth / deepest
    return RateRange(
        rate.value * reach**exponent, rate.low * reach ** min(exponents), rate.high * reach ** max(exponents)
    )


def by_depth(
    cells: Sequence[Bracket], measure: Callable[[Bracket], RateRange | None]
) -> dict[int, RateRange]:
    """The geometric mean over the seeds, in a range that spans all their brackets."""
    rates: dict[int, list[RateRange]] = {}
    for cell in cells:
        if rate := measure(cell):
            rates.setdefault(depth_of(cell), []).append(rate)
    return {
        depth: RateRange(
            statistics.geometric_mean(one.value for one in seeds),
            min(one.low for one in seeds),
            max(one.high for one in seeds),
        )
        for depth, seeds in rates.items()
    }


def forecast(series: DepthSeries, depth: int) -> Forecast:
    """Raises Unsupported."""
    cells = _searches(series, depth)
    found, last = Forecast(series, depth, cells), depth_of(cells[-1])
    deepest = [cell for cell in cells if depth_of(cell) == last]
    if single := _depths([cell for cell in series.cells if depth_of(cell) < depth and cell not in cells]):
        found.notes.append(f"Runs that tried only one rate are left out, at {_named(single)}.")
    failures = [cell for cell in deepest if not cell.learned]
    which = f" on {len(failures)} of {len(deepest)} seeds" * (len(deepest) > 1)
    if 2 * len(failures) > len(deepest):
        _refuse_unless_closed(series, cells, failures)
        found.notes.append(f"At depth {depth} no rate will learn: none did at depth {last}{which}.")
        return found
    if failures:
        found.notes.append(f"At depth {last} no rate learned{which}, so a deeper model may learn at none.")
    _refuse_open_brackets(series, deepest)
    found.highest = extended(by_depth(cells, highest_rate), depth)
    found.to_locate_best = [series.search(cell) for cell in deepest if cell.learned and not best_rate(cell)]
    if not found.to_locate_best:
        best = extended(by_depth(cells, best_rate), depth)
        found.best = replace(best, high=min(best.high, found.highest.high))
    return found


def _searches(series: DepthSeries, depth: int) -> list[Bracket]:
    """The cells under the target that tried several rates, by depth."""
    searched = [cell for cell in series.cells if len(rates_of(cell)) > 1]
    if not searched:
        raise Unsupported("No depth was run at several rates. Search one:", series.search(series.cells[0]))
    cells, like = [cell for cell in searched if depth_of(cell) < depth], searched[-1]
    if depth < depth_of(like) or not cells:
        reason = f"depth={depth} is not deeper than the searches, which reach depth {depth_of(like)}."
        raise Unsupported(
            f"{reason} Give a greater depth, or measure this one:", series.search(like, depth=depth)
        )
    return cells


def _refuse_open_brackets(series: DepthSeries, cells: list[Bracket]) -> None:
    if still_open := [
        one for one in cells if one.learned and (one.fails or math.inf) / one.learned > _WIDEST_GAP
    ]:
        cell = still_open[0]
        above = f"the next rate tried is {cell.fails:g}" if cell.fails else "no higher rate was tried"
        raise Unsupported(
            f"The bracket at depth {depth_of(cell)} is open: {cell.learned:g} learned, and {above}. Close it:",
            *(series.search(one, one.learned) for one in still_open),
        )


def _refuse_unless_closed(series: DepthSeries, cells: list[Bracket], failures: list[Bracket]) -> None:
    """Only a search that looked where the window of rates should be shows that it has closed."""
    best = next((cell.best for cell in reversed(cells) if cell.best), None)
    if best is None:
        depths = _depths(cells)
        raise Unsupported(
            f"No rate learned at {_named(depths)}, so the runs do not show what depth does. Give them more steps:",
            series.search(cells[0], depth=depths, steps=2 * series.settings["steps"]),
        )
    for cell in failures:
        rates = rates_of(cell)
        sparse = any(high / low > _WIDEST_GAP for low, high in pairwise(rates))
        if sparse or rates[0] > best / 3.9 or not (cell.collapsed or rates[-1] >= best):
            raise Unsupported(
                f"No rate learned at depth {depth_of(cell)}, but the rates tried there do not cover "
                f"{best / 4:.3g} to {best:g}, where one might. Search on:",
                series.search(cell, best),
            )


def _depths(cells: list[Bracket]) -> list[int]:
    return sorted({depth_of(cell) for cell in cells})


def _named(depths: Sequence[int]) -> str:
    return f"depth{'s' * (len(depths) > 1)} {listed(list(map(str, depths)))}"
