"""Search each cell for the highest learning rate that still learns, and on request for the best rate.

The next rate depends on the trials so far and on nothing else, so a repeated search finds its runs again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from normlab.comparisons.frontier import whole_loss
from normlab.config import Config
from normlab.judge import collapsed
from normlab.runs import Run
from normlab.sweeps.best_rate import between, next_to_best, rounded

RateFate = Literal["learned", "collapsed", "neither"]
_STRIDE = 4


def result_of(run: Run) -> RateFate:
    if run.summary["outcome"] == "learned":
        return "learned"
    return "collapsed" if collapsed(run) else "neither"


@dataclass(frozen=True)
class Search:
    low: float = 1e-5
    high: float = 1.0
    within: float = 1.5
    """The search ends when the bracket's ends are at most this factor apart."""
    best: bool = False
    """Whether it then goes on until the rate with the lowest loss has a close neighbour on each side."""

    @classmethod
    def of(
        cls, config: Config, low: float | None, high: float | None, within: float, best: bool = False
    ) -> "Search":
        """An end that is not given follows the optimiser's usual rate."""
        scale = config.optimizer.about.optimizer.rate_scale
        return cls(
            rounded(cls.low * scale) if low is None else low,
            rounded(cls.high * scale) if high is None else high,
            within,
            best,
        )

    def after(self, runs: Iterable[Run]) -> float | None:
        """The rate to try after these runs of one cell; None when the search is over."""
        by_rate = {run.config["lr"]: run for run in runs}
        rate = self.next_rate({rate: result_of(run) for rate, run in by_rate.items()})
        if rate is None and self.best:
            return next_to_best({rate: whole_loss(run) for rate, run in by_rate.items()}, self.low, self.high)
        return rate

    def next_rate(self, trials: Mapping[float, RateFate]) -> float | None:
        rates = sorted(trials)
        learned = max((rate for rate in rates if trials[rate] == "learned"), default=0.0)
        broken = min((rate for rate in rates if rate > learned and trials[rate] == "collapsed"), default=None)
        # A rate that neither learned nor collapsed may just be too low, so the search goes on above it.
        if broken is None and rates[-1] < self.high:
            return min(rounded(rates[-1] * _STRIDE), self.high)
        if learned:
            fails = min((rate for rate in rates if rate > learned), default=None)
            return between(learned, fails, self.within)
        # Nothing has learned. Look just under the collapse, then under all that was tried.
        under = [rate for rate in rates if broken is not None and rate < broken]
        if under and (middle := between(under[-1], broken, self.within)):
            return middle
        return max(rounded(rates[0] / _STRIDE), self.low) if rates[0] > self.low else None
