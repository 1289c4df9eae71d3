"""When enough seeds have been trained, and what their paired differences say."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from normlab.comparisons.intervals import CONFIDENCE, Interval, t_quantile

TIE = 0.01
"""Nats. Smaller differences are within what a rate a little off the best would cost."""
LOOKS, CHECK_LOOKS = (4, 6, 10), (2, 4, 6)

Differences = Callable[[int], Sequence[float]]
"""The change's loss minus the other side's, on so many seeds."""
Standing = Literal["holds", "within noise", "vanishes", "reverses", "differs", "unclear", "no run learned"]
FAILURES = ("vanishes", "reverses", "differs")


@dataclass(frozen=True)
class Estimate:
    verdict: Literal["better", "worse", "tie", "undecided"]
    interval: Interval
    spread: float


def _interval(values: Sequence[float], spread: float, degrees: int, risk: float) -> Interval:
    half_width = t_quantile(degrees, risk) * spread / math.sqrt(len(values))
    return Interval(statistics.fmean(values), half_width, len(values))


def estimate(differences: Differences) -> Estimate:
    """Each look gets an equal share of the 5% risk (Bonferroni), so the interval holds wherever this stops."""
    for seeds in LOOKS:
        values = differences(seeds)
        spread = statistics.stdev(values)
        found = _interval(values, spread, seeds - 1, (1 - CONFIDENCE) / len(LOOKS))
        if abs(found.mean) + (found.half_width or 0) < TIE:
            return Estimate("tie", found, spread)
        if found.excludes_zero and abs(found.mean) >= TIE:
            return Estimate("better" if found.mean < 0 else "worse", found, spread)
    return Estimate("undecided", found, spread)


def check(differences: Differences, main: Estimate) -> tuple[Standing, Interval]:
    """Whether the verdict holds elsewhere. Two seeds do not show their noise, so it counts as at least the main's."""
    for seeds in CHECK_LOOKS:
        values = differences(seeds)
        spread = max(statistics.stdev(values), main.spread)
        found = _interval(values, spread, max(seeds, main.interval.n) - 1, 1 - CONFIDENCE)
        if standing := _standing(found, main):
            return standing, found
    agrees = main.verdict == "tie" or found.mean * main.interval.mean > 0
    return "within noise" if agrees else "unclear", found


def _standing(found: Interval, main: Estimate) -> Standing | None:
    if main.verdict == "tie":
        return "holds" if abs(found.mean) < TIE else "differs" if found.excludes_zero else None
    effect, left = abs(main.interval.mean), found.mean * math.copysign(1, main.interval.mean)
    if left >= min(TIE, effect / 2):
        return "holds" if found.excludes_zero else None
    if left <= -TIE:
        return "reverses" if found.excludes_zero else None
    return "vanishes" if effect - left > (found.half_width or 0) else None
