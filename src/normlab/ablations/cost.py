"""What a trial will cost if its answer is plain, less the runs that have been trained already."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from normlab.ablations.design import Design
from normlab.ablations.rates import tune
from normlab.ablations.runner import Runner
from normlab.ablations.stopping import CHECK_LOOKS, LOOKS
from normlab.ablations.trials import TUNING_SEEDS, Side, Trial, TrialResult, config_of, fresh_seeds
from normlab.config import search_path
from normlab.sweeps.best_rate import next_rates, rounded
from normlab.sweeps.slots import step_cost
from normlab.sweeps.timing import fastest_step

# Of step_cost in a second, on one recent core with the C kernels. A step above it is too long to time first.
_SPEED = 5e9


@dataclass(frozen=True)
class Stage:
    name: str
    runs: int
    finished: int
    core_minutes: float
    """For the runs that are left."""


class _NotTrained(Exception):
    pass


@search_path.reading_once()
def stages(design: Design, runner: Runner) -> list[Stage]:
    def finished(trials: Sequence[Trial]) -> list[TrialResult]:
        results = [result for trial in trials if (result := runner.finished(trial))]
        if len(results) < len(trials):
            raise _NotTrained
        return results

    def search(side: Side, first: float, seeds: Sequence[int]) -> tuple[list[Trial], float]:
        """The trials of a search that is over, and its rate. Of any other, only its start is known."""
        try:
            [tuned] = tune(finished, [(side, first)], seeds)
            rates, best = list(tuned.scores), tuned.rate
        except _NotTrained:
            rates, best = next_rates({}, first), rounded(first)
        return [Trial(side, rate, seed) for rate in rates for seed in seeds], best

    def confirm(sides: Sequence[Side], rates: Sequence[float], seeds: int) -> list[Trial]:
        return [Trial(*one, seed) for one in zip(sides, rates, strict=True) for seed in fresh_seeds(seeds)]

    def expected() -> Iterator[tuple[str, list[Trial]]]:
        trials, theirs = search(design.baseline, design.first_rate, TUNING_SEEDS)
        yield "the baseline's rate", trials
        trials, ours = search(design.change, rounded(theirs * design.ratio), TUNING_SEEDS)
        yield "the change's rate", trials
        yield "fresh seeds", confirm([design.change, design.baseline], [ours, theirs], LOOKS[0])
        for one in design.lengths:
            yield one.name, confirm([one.change, one.baseline], [ours, theirs], CHECK_LOOKS[0])
        for one in design.inits:
            sides = [one.change, one.baseline]
            found = [search(*first, TUNING_SEEDS[:1]) for first in zip(sides, [ours, theirs], strict=True)]
            trials = [trial for searched, _ in found for trial in searched]
            yield one.name, trials + confirm(sides, [rate for _, rate in found], CHECK_LOOKS[0])

    @cache
    def step_seconds(side: Side) -> float:
        """The shape alone does not tell: mHC's step takes four times as long as Pre-LN's."""
        config = config_of((*side, "device=cpu", "compile=false"))
        return step_cost(config) / _SPEED if step_cost(config) > _SPEED else fastest_step(config)

    def minutes(trial: Trial) -> float:
        is_change = trial.side[: len(design.change)] == design.change
        return (
            config_of(trial.side).steps * step_seconds(design.change if is_change else design.baseline) / 60
        )

    made = []
    for name, trials in expected():
        left = [trial for trial in trials if not runner.finished(trial)]
        made.append(Stage(name, len(trials), len(trials) - len(left), math.fsum(map(minutes, left))))
    return made
