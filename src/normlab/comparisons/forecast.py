"""The rates at which a deeper model will learn, from frontier searches at shallow depths."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from itertools import combinations, pairwise

from normlab.comparisons.depth_series import (
    MARGIN,
    DepthSeries,
    best_rate,
    depth_of,
    gain,
    highest_rate,
    rates_of,
)
from normlab.comparisons.factors import SEED, label
from normlab.comparisons.frontier import Bracket
from normlab.comparisons.trend import Estimate, Measured, Trend
from normlab.errors import RunError

FEWEST_DEPTHS = 3
# The frontier search's stride of 4, with room for rates that are rounded to three digits.
_WIDEST_GAP = 4.1
# Two searches of one cell can differ by less than this factor.
_REVERSAL = 2.05
# The best rate must learn, so it is at most the lower end of a bracket, which lies this far under the middle.
_UNDER_THE_EDGE = 1.2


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
    highest_trend: Trend | None = None
    best_trend: Trend | None = None
    """None where some search did not locate the best rate."""
    no_rate: str | None = None
    """Why no rate will learn, where that is the finding."""
    notes: list[str] = field(default_factory=list)
    to_locate_best: list[str] = field(default_factory=list)

    @property
    def highest(self) -> Estimate | None:
        return self.highest_trend.at(self.depth) if self.highest_trend and not self.no_rate else None

    @property
    def best(self) -> Estimate | None:
        return self.best_at(self.depth) if not self.no_rate else None

    def best_at(self, depth: float) -> Estimate | None:
        if not (self.best_trend and self.highest_trend):
            return None
        best, edge = astuple(self.best_trend.at(depth)), astuple(self.highest_trend.at(depth))
        return Estimate(*(min(rate, limit / _UNDER_THE_EDGE) for rate, limit in zip(best, edge, strict=True)))

    @property
    def slowest_learned(self) -> float:
        runs = (run for cell in self.cells for run in cell.runs)
        return float(min(run.config["lr"] for run in runs if run.summary["outcome"] == "learned"))

    @property
    def too_slow(self) -> float | None:
        """The highest rate under all that learned, of those tried at depths that can learn."""
        slowest, rates = (
            self.slowest_learned,
            (rate for cell in self.cells if cell.learned for rate in rates_of(cell)),
        )
        return max((rate for rate in rates if rate < slowest), default=None)

    @property
    def held_out(self) -> list[Bracket]:
        """Runs at the target depth, which the forecast does not use."""
        return [cell for cell in self.series.cells if depth_of(cell) == self.depth]

    @property
    def test(self) -> str:
        """Runs at the best rate and at both ends of the highest rate's interval; a search if no rate will learn."""
        if not self.highest:
            return self.series.search(self.cells[-1], depth=self.depth)
        rates = [self.highest.low, self.highest.high, *([self.best.value] if self.best else [])]
        rounded = sorted({float(f"{rate:.2g}") for rate in rates})
        return self.series.command(
            ["train", "-m"], self.cells[-1], depth=self.depth, lr=rounded, stop_dead=True
        )


def forecast(series: DepthSeries, depth: int, others: Sequence[DepthSeries] = ()) -> Forecast:
    """Raises Unsupported. `others` only serve to say why their depths do not count."""
    cells = _searches(series, depth, others)
    found = Forecast(series, depth, cells)
    if single := _depths([c for c in series.cells if depth_of(c) < depth and c not in cells]):
        found.notes.append(f"Runs that tried only one rate are left out, at {_named(single)}.")
    learning = _learning_depths(series, cells)
    if learning[-1] < depth_of(cells[-1]):
        failed = [one for one in _depths(cells) if one > learning[-1]]
        found.no_rate = f"Some rate learned at depth {learning[-1]}, but none at {_named(failed)}."
        return found
    for one in _depths(cells):
        seeds = [cell for cell in cells if depth_of(cell) == one]
        if failures := sum(not cell.learned for cell in seeds):
            which = f" on {failures} of {len(seeds)} seeds" * (len(seeds) > 1)
            found.notes.append(f"At depth {one} no rate learned{which}, so the fit leaves that out.")

    fitted = [cell for cell in cells if cell.learned and depth_of(cell) in learning]
    points = [point for cell in fitted if (point := highest_rate(cell))]
    _refuse_reversal(series, fitted, points)
    found.highest_trend = Trend(points)
    found.to_locate_best = [series.search(cell) for cell in fitted if not best_rate(cell)]
    if not found.to_locate_best:
        found.best_trend = Trend([point for cell in fitted if (point := best_rate(cell))])
    found.no_rate = _why_no_rate(found, found.highest_trend.at(depth), fitted)
    return found


def _searches(series: DepthSeries, depth: int, others: Sequence[DepthSeries]) -> list[Bracket]:
    """The cells to fit: searches at enough depths under the target, each with its bracket closed."""
    searched = [cell for cell in series.cells if len(rates_of(cell)) > 1]
    cells, like = [cell for cell in searched if depth_of(cell) < depth], (searched or series.cells)[-1]
    have = _depths(cells)
    if searched and (depth < depth_of(like) or (depth == depth_of(like) and len(have) < FEWEST_DEPTHS)):
        reason = f"depth={depth} is not deeper than the searches, which reach depth {depth_of(like)}."
        raise Unsupported(
            f"{reason} Give a greater depth, or measure this one:", series.search(like, depth=depth)
        )
    if len(have) < FEWEST_DEPTHS:
        there = f"there are searches at {_named(have)} only" if have else "no depth was run at several rates"
        reason = f"A forecast needs searches at {FEWEST_DEPTHS} depths under {depth}, and {there}."
        raise _more_depths(series, like, reason + "".join(_mixed(series, have, others)), have, depth)
    for cell in cells:
        if cell.learned and not (cell.fails and cell.fails / cell.learned <= _WIDEST_GAP):
            above = f"the next rate tried is {cell.fails:g}" if cell.fails else "no higher rate was tried"
            again = [
                one for one in cells if one.learned and (one.fails or math.inf) / one.learned > _WIDEST_GAP
            ]
            raise Unsupported(
                f"The bracket at depth {depth_of(cell)} is open: {cell.learned:g} learned, and {above}. Close it:",
                *(series.search(one, one.learned) for one in again),
            )
    learning = _learning_depths(series, cells)
    if len(learning) < FEWEST_DEPTHS and learning[-1] == have[-1]:
        reason = (
            f"Some rate learned at {_named(learning)} only, and a forecast needs {FEWEST_DEPTHS} such depths."
        )
        raise _more_depths(series, like, reason, learning, depth, above=have[have.index(learning[0]) - 1])
    return cells


def _more_depths(
    series: DepthSeries, like: Bracket, reason: str, have: list[int], target: int, above: int = 0
) -> Unsupported:
    known = have or [min(depth_of(like), 12)]
    doubled = [known[-1] * 2, known[0] // 2, known[-1] * 4, known[0] // 4]
    near = [*known, *doubled, *range(known[-1] + 1, known[-1] + FEWEST_DEPTHS), *range(known[-1], 0, -1)]
    new = [one for one in dict.fromkeys(near) if above < one < target and one not in have]
    if len(new) < (needed := FEWEST_DEPTHS - len(have)):
        return Unsupported(
            f"{reason} So shallow a model is best measured:", series.search(like, depth=target)
        )
    return Unsupported(f"{reason} Search more depths:", series.search(like, depth=sorted(new[:needed])))


def _mixed(series: DepthSeries, have: list[int], others: Sequence[DepthSeries]) -> Iterator[str]:
    """Of the series with depths that this one lacks, what sets the most similar one apart."""
    ours, candidates = series.settings, []
    for other in others:
        keys = [key for key in ours | other.settings if ours.get(key) != other.settings.get(key)]
        searched = _depths([cell for cell in other.cells if len(rates_of(cell)) > 1])
        if keys and (depths := [depth for depth in searched if depth not in have]):
            candidates.append((keys, depths, other))
    if candidates:
        keys, depths, other = min(candidates, key=lambda one: len(one[0]))
        keys = [key for key in keys if key in ours and key in other.settings] or keys
        yield (
            f" The searches at {_named(depths)} do not count, as they have "
            f"{label(other.settings, keys)}, not {label(ours, keys)}."
        )


def _learning_depths(series: DepthSeries, cells: list[Bracket]) -> list[int]:
    """The depths at which some rate learned on at least half of the seeds."""
    depths = _depths(cells)
    learning = [
        depth
        for depth in depths
        if statistics.fmean(bool(cell.learned) for cell in cells if depth_of(cell) == depth) >= 0.5
    ]
    if not learning:
        raise Unsupported(
            f"No rate learned at {_named(depths)}, so the runs do not show what depth does. Give them more steps:",
            series.search(cells[0], depth=depths, steps=2 * series.settings["steps"]),
        )
    if gaps := [depth for depth in depths if learning[0] < depth < learning[-1] and depth not in learning]:
        raise Unsupported(
            f"The trend is not monotone: no rate learned at {_named(gaps)}, but some did at depths "
            f"{learning[0]} and {learning[-1]}. More seeds would show whether that is chance:",
            _more_seeds(series, cells, gaps),
        )
    # Only a search that looked where the window of rates should be shows that it has closed.
    best = min(cell.best for cell in cells if cell.best and depth_of(cell) == learning[-1])
    for cell in (cell for cell in cells if depth_of(cell) > learning[-1] and not cell.learned):
        rates = rates_of(cell)
        sparse = any(high / low > _WIDEST_GAP for low, high in pairwise(rates))
        if sparse or rates[0] > best / 3.9 or not (cell.collapsed or rates[-1] >= best):
            raise Unsupported(
                f"No rate learned at depth {depth_of(cell)}, but the rates tried there do not cover "
                f"{best / 4:.3g} to {best:g}, where one might. Search on:",
                series.search(cell, best),
            )
    return learning


def _refuse_reversal(series: DepthSeries, cells: list[Bracket], points: list[Measured]) -> None:
    means = {
        depth: statistics.geometric_mean(point.value for point in points if point.depth == depth)
        for depth in _depths(cells)
    }
    for depths in combinations(means, 3):
        first, middle, last = (means[depth] for depth in depths)
        if middle > _REVERSAL * max(first, last) or middle < min(first, last) / _REVERSAL:
            raise Unsupported(
                f"The trend is not monotone: the highest rate is {first:.2g}, {middle:.2g} and {last:.2g} at "
                f"{_named(depths)}. More seeds would show whether that is chance:",
                _more_seeds(series, cells, list(depths)),
            )


def _more_seeds(series: DepthSeries, cells: list[Bracket], depths: list[int]) -> str:
    last = max(cell.settings[SEED] for cell in series.cells)
    like = next(cell for cell in reversed(cells) if cell.learned)
    return series.search(like, depth=depths, seed=[last + 1, last + 2])


def _why_no_rate(found: Forecast, highest: Estimate, cells: list[Bracket]) -> str | None:
    """The window of rates closes from above, or the best loss rises to the margin."""
    if found.too_slow and highest.value <= found.too_slow:
        return (
            f"The highest rate falls to {highest.value:.2g} ({highest.low:.2g} to {highest.high:.2g}), and "
            f"{found.too_slow:g} was already too low to learn in {found.series.settings['steps']} steps."
        )
    gains = [Measured(depth_of(cell), value, value, value) for cell in cells if (value := gain(cell)) > 0]
    margin = found.series.settings[MARGIN]
    if len(gains) == len(cells) and (left := Trend(gains).at(found.depth)).value < margin:
        return (
            f"The best loss rises with depth, to {left.value:.2g} nats under the floor ({left.low:.2g} to "
            f"{left.high:.2g}), and learning means {margin:g} under."
        )
    return None


def _depths(cells: list[Bracket]) -> list[int]:
    return sorted({depth_of(cell) for cell in cells})


def _named(depths: Sequence[int]) -> str:
    *most, last = map(str, depths)
    return f"depths {', '.join(most)} and {last}" if most else f"depth {last}"
