"""What an undecided claim would need to be decided."""

import math

import numpy as np

from normlab.compare import Interval
from normlab.compare.intervals import t_quantile
from normlab.compare.more_seeds import POWER
from normlab.config.overrides import spell
from normlab.experiments.measures import BEST_RATE, COUNTS
from normlab.experiments.verdicts import LEAST_SEEDS, UNDECIDED, Conclusion, Result

MOST_SEEDS = 1000


def what_it_needs(conclusion: Conclusion) -> str:
    """A sentence or two; empty for a claim that is decided."""
    if conclusion.verdict != UNDECIDED:
        return ""
    if conclusion.deciding.check.premise:
        return _to_mend(conclusion.deciding) or (
            f'It needs a set-up in which its premise holds: "{conclusion.deciding.check.label}". '
            "No number of seeds can be given until then."
        )
    # One check can refute the claim, but all of them must support it.
    to_refute: list[int] = []
    to_support: list[int] = []
    obstacles = []
    for result in conclusion.results:
        check, estimate = result.check, result.reading.estimate
        if result.verdict != UNDECIDED:
            continue
        if estimate is None:
            obstacles.append(f'It needs the runs behind "{check.label}", each with a finite value.')
        elif result.flaws:
            obstacles.append(_to_mend(result))
        elif check.measure in COUNTS:
            obstacles.append(
                f'The seeds disagree on "{check.label}". The check needs all of them to agree, so more seeds '
                "cannot decide it."
            )
        elif (seeds := seeds_to_decide(estimate, *check.bounds)) is None:
            obstacles.append(
                f'It needs more than {MOST_SEEDS:,} seeds, because the mean of "{check.label}" lies on its bound.'
            )
        else:
            inside = check.bounds[0] < estimate.mean < check.bounds[1]
            (to_support if inside else to_refute).append(seeds)
    if obstacles and not to_refute:
        return obstacles[0]
    seeds, goal = (min(to_refute), "refute") if to_refute else (max(to_support), "support")
    return (
        f"It needs about {seeds} seeds in all. At the measured mean and spread, that many would {goal} "
        f"the deciding check with a chance of {POWER:.0%}."
    )


def _to_mend(result: Result) -> str:
    check, needs = result.check, []
    if "too few seeds" in result.flaws:
        needs.append(f"at least {LEAST_SEEDS} seeds" + ", in tuning too" * (check.measure == BEST_RATE))
    if "no baseline learns" in result.flaws:
        needs.append("a baseline that learns on every seed")
    if edges := [
        f"the {cell.edge} one tried for {' '.join(spell(*pair) for pair in side.items()) or 'its model'}"
        for side, cell in zip(check.sides, result.reading.cells, strict=True)
        if cell.edge
    ]:
        needs.append(f"a wider grid, since the best rate is {' and '.join(edges)}")
    return f"It needs {', and '.join(needs)}." if needs else ""


def seeds_to_decide(estimate: Interval, above: float, below: float) -> int | None:
    """The fewest seeds whose interval clears the bounds with probability POWER; None past MOST_SEEDS."""
    from scipy.special import nctdtr

    assert estimate.half_width is not None
    spread = estimate.half_width * math.sqrt(estimate.n) / t_quantile(estimate.n - 1)
    distances = np.abs(estimate.mean - np.array([above, below]))
    if not above < estimate.mean < below:
        distances = distances.min(keepdims=True)
    for seeds in range(estimate.n + 1, MOST_SEEDS + 1) if spread else ():
        shifts = distances * math.sqrt(seeds) / spread
        # The t statistic is noncentral. Far out, a miss has no chance and the library's series does not converge.
        misses = nctdtr(seeds - 1, shifts[shifts < 30], t_quantile(seeds - 1))
        if 1 - np.nansum(misses) >= POWER:
            return seeds
    return None
