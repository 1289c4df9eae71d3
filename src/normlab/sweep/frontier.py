"""Search each cell for the highest learning rate that still learns.

The next rate depends on the trials so far and on nothing else, so a repeated search finds its runs again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from normlab.config import Config
from normlab.judge import collapsed
from normlab.runs import Run

Result = Literal["learned", "collapsed", "neither"]
_STRIDE = 4


def result_of(run: Run) -> Result:
    if run.summary["outcome"] == "learned":
        return "learned"
    return "collapsed" if collapsed(run) else "neither"


@dataclass(frozen=True)
class Search:
    low: float = 1e-5
    high: float = 1.0
    within: float = 1.5
    """The search ends when the bracket's ends are at most this factor apart."""

    @classmethod
    def of(cls, config: Config, low: float | None, high: float | None, within: float) -> "Search":
        """An end that is not given follows the optimiser's usual rate."""
        scale = config.optimizer.about.optimizer.rate_scale
        return cls(
            _rounded(cls.low * scale) if low is None else low,
            _rounded(cls.high * scale) if high is None else high,
            within,
        )

    def next_rate(self, trials: Mapping[float, Result]) -> float | None:
        rates = sorted(trials)
        learned = max((rate for rate in rates if trials[rate] == "learned"), default=0.0)
        broken = min((rate for rate in rates if rate > learned and trials[rate] == "collapsed"), default=None)
        # A rate that neither learned nor collapsed may just be too low, so the search goes on above it.
        if broken is None and rates[-1] < self.high:
            return min(_rounded(rates[-1] * _STRIDE), self.high)
        if learned:
            return self._between(learned, min((rate for rate in rates if rate > learned), default=None))
        # Nothing has learned. Look just under the collapse, then under all that was tried.
        under = [rate for rate in rates if broken is not None and rate < broken]
        if under and (middle := self._between(under[-1], broken)):
            return middle
        return max(_rounded(rates[0] / _STRIDE), self.low) if rates[0] > self.low else None

    def _between(self, low: float, high: float | None) -> float | None:
        if high is None or high / low <= self.within:
            return None
        middle = _rounded(math.sqrt(low * high))
        return middle if low < middle < high else None


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
