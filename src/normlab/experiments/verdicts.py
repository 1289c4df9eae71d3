"""Hold a study's claims against its runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from normlab.compare import Interval, interval
from normlab.errors import ConfigError
from normlab.experiments.measures import BEST_RATE, COUNTS
from normlab.experiments.spec import Check, Claim

Verdict = Literal["supported", "not supported", "undecided at this scale"]
UNDECIDED: Verdict = "undecided at this scale"
# A claim stands or falls with its weakest check.
_WEAKEST_FIRST: tuple[Verdict, ...] = ("not supported", UNDECIDED, "supported")


@dataclass(frozen=True)
class Sample:
    """One seed of one cell: a run, or a model measured at initialisation."""

    part: str
    settings: Mapping[str, Any]
    measure: Callable[[str], float]
    early_ending: str = ""

    def matches(self, part: str | None, wanted: Mapping[str, Any]) -> bool:
        return part in (None, self.part) and all(self.settings.get(key) == wanted[key] for key in wanted)


@dataclass(frozen=True)
class Result:
    check: Check
    values: Mapping[int, float]
    """By seed. Empty when the runs that the check names were not made, or one of them has no value."""
    subtracted: Mapping[int, float]
    early_endings: Sequence[str]
    """One for each run behind the numbers; empty where it took all its steps."""

    @property
    def by_seed(self) -> list[float]:
        if self.check.minus is None:
            return list(self.values.values())
        return [
            value - self.subtracted[seed] for seed, value in self.values.items() if seed in self.subtracted
        ]

    @property
    def estimate(self) -> Interval | None:
        return interval(self.by_seed)

    @property
    def verdict(self) -> Verdict:
        """Supported with the whole interval inside the bounds, not supported with all of it outside."""
        if (estimate := self.estimate) is None:
            return UNDECIDED
        if self.check.measure in (*COUNTS, BEST_RATE):
            # A few yes-or-no outcomes have no useful interval, so the seeds must agree. A tuned rate has none.
            low, high = min(self.by_seed), max(self.by_seed)
        elif estimate.half_width is None:
            # One seed does not say how far another would lie from it.
            return UNDECIDED
        else:
            low, high = estimate.mean - estimate.half_width, estimate.mean + estimate.half_width
        above = -math.inf if self.check.above is None else self.check.above
        below = math.inf if self.check.below is None else self.check.below
        if above < low and high < below:
            return "supported"
        return "not supported" if high <= above or below <= low else UNDECIDED


@dataclass(frozen=True)
class Conclusion:
    claim: Claim
    results: list[Result]

    @property
    def deciding(self) -> Result:
        """A premise that fails, or else the weakest check."""
        for result in self.results:
            if result.check.premise and result.verdict != "supported":
                return result
        tests = (result for result in self.results if not result.check.premise)
        return min(tests, key=lambda result: _WEAKEST_FIRST.index(result.verdict))

    @property
    def verdict(self) -> Verdict:
        return UNDECIDED if self.deciding.check.premise else self.deciding.verdict


def conclude(claim: Claim, samples: Sequence[Sample]) -> Conclusion:
    return Conclusion(claim, [_result(check, samples) for check in claim.checks])


def _result(check: Check, samples: Sequence[Sample]) -> Result:
    first = _by_seed(check, check.of, samples)
    second = {} if check.minus is None else _by_seed(check, check.of | check.minus, samples)
    endings = [sample.early_ending for cell in (first, second) for sample in cell.values()]
    return Result(check, _measured(check, first), _measured(check, second), endings)


def _measured(check: Check, cell: Mapping[int, Sample]) -> dict[int, float]:
    values = {seed: float(sample.measure(check.measure)) for seed, sample in cell.items()}
    # Leaving out the seeds that have no value would flatter a method that often fails.
    return values if all(map(math.isfinite, values.values())) else {}


def _by_seed(check: Check, wanted: Mapping[str, Any], samples: Sequence[Sample]) -> dict[int, Sample]:
    chosen: dict[int, Sample] = {}
    for sample in samples:
        if sample.matches(check.part, wanted):
            first = chosen.setdefault(sample.settings["seed"], sample)
            if differing := [
                key for key, value in first.settings.items() if sample.settings.get(key) != value
            ]:
                raise ConfigError(
                    f"The check {check.label!r} fits several cells, which differ in {', '.join(differing)}. "
                    "Name one value of each in its `of`."
                )
    return chosen
