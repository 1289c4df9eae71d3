"""Each side's own learning rate, and the losses of two sides on fresh seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from normlab.ablations.trials import Side, Train, Trial, TrialResult, config_of, fresh_seeds
from normlab.sweeps.best_rate import Score, best_rate, leading_rate, next_rates, rounded


@dataclass(frozen=True)
class Tuned:
    side: Side
    scores: dict[float, Score]

    @property
    def learned(self) -> bool:
        return best_rate(self.scores) is not None

    @property
    def rate(self) -> float:
        return leading_rate(self.scores)

    @property
    def loss(self) -> float:
        return self.scores[self.rate].loss

    @property
    def is_inside(self) -> bool:
        return min(self.scores) < self.rate < max(self.scores)


def tune(train: Train, firsts: Sequence[tuple[Side, float]], seeds: Sequence[int]) -> list[Tuned]:
    """Search from each side's first rate. The searches go in step, so that their runs can share the cores."""
    found = [Tuned(side, {}) for side, _ in firsts]
    searches = [(one, first) for one, (_, first) in zip(found, firsts, strict=True)]
    while wanted := [(one, rate) for one, first in searches for rate in next_rates(one.scores, first)]:
        results = iter(train([Trial(one.side, rate, seed) for one, rate in wanted for seed in seeds]))
        for one, rate in wanted:
            runs = [next(results) for _ in seeds]
            loss = statistics.fmean(run.loss for run in runs)
            one.scores[rate] = Score(loss, all(run.learned for run in runs))
    return found


def rate_ratio(side: Side, other: Side) -> float:
    """How far apart two sides' usual rates are, as under two optimisers."""
    ours, theirs = (config_of(one).optimizer.about.optimizer.rate_scale for one in (side, other))
    return ours / theirs


def tune_beside(train: Train, side: Side, baseline: Tuned, ratio: float, seeds: Sequence[int]) -> Tuned:
    """The baseline's best rate is the best guess at the other side's."""
    return tune(train, [(side, rounded(baseline.rate * ratio))], seeds)[0]


def paired(
    train: Train, ours: tuple[Side, float], theirs: tuple[Side, float], count: int
) -> list[tuple[TrialResult, TrialResult]]:
    """Two sides, each with its rate, on the same fresh seeds."""
    results = train([Trial(*one, seed) for seed in fresh_seeds(count) for one in (ours, theirs)])
    return list(zip(results[::2], results[1::2], strict=True))
