"""The search for the learning rate with the lowest loss.

The next rates depend on the trials so far and on nothing else, so a repeated search finds its runs again.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

# A factor of 2, with room for rates that are rounded to three digits.
_AROUND_THE_BEST = 2.05
# As multiples of the first rate: where to look while nothing learns, and how far the search may go.
_AFIELD = (1 / 8, 1 / 32, 1 / 128, 8)
_FARTHEST = 1024


class Score(NamedTuple):
    """One rate on all the tuning seeds."""

    loss: float
    learned: bool


def next_rates(scores: Mapping[float, Score], first: float) -> list[float]:
    """The rates to try next, which can run side by side. None are left when the search is over."""
    if not scores:
        return [rounded(first * factor) for factor in (0.5, 1, 2)]
    if best_rate(scores) is None:
        for rate in (rounded(first * factor) for factor in _AFIELD):
            if rate not in scores:
                return [rate]
    following = next_to_best(contenders(scores), rounded(first / _FARTHEST), rounded(first * _FARTHEST))
    return [] if following is None else [following]


def best_rate(scores: Mapping[float, Score]) -> float | None:
    """None if no rate learned: which dead run ends lowest is a matter of chance."""
    rate = leading_rate(scores)
    return rate if scores[rate].learned else None


def leading_rate(scores: Mapping[float, Score]) -> float:
    """The best rate, or if none learned, the one that came nearest."""
    return lowest(contenders(scores))


def contenders(scores: Mapping[float, Score]) -> dict[float, float]:
    """Until a rate has learned, the losses of the others are the only guide."""
    alive = any(score.learned for score in scores.values())
    return {rate: loss if learned or not alive else math.inf for rate, (loss, learned) in scores.items()}


def lowest(losses: Mapping[float, float]) -> float:
    return min(sorted(losses), key=losses.__getitem__)


def next_to_best(
    losses: Mapping[float, float], low: float, high: float, within: float = _AROUND_THE_BEST
) -> float | None:
    """The next rate, until the one with the lowest loss has a neighbour `within` this factor on each side."""
    best = lowest(losses)
    if math.isinf(losses[best]):
        return None
    below = max((rate for rate in losses if rate < best), default=None)
    above = min((rate for rate in losses if rate > best), default=None)
    if below is None and best > low:
        return max(rounded(best / 2), low)
    if above is None and best < high:
        return min(rounded(best * 2), high)
    return between(below, best, within) or between(best, above, within)


def between(low: float | None, high: float | None, within: float) -> float | None:
    if low is None or high is None or high / low <= within:
        return None
    middle = rounded(math.sqrt(low * high))
    return middle if low < middle < high else None


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
