"""Hold a study's claims against its runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from normlab.analysis import Interval, interval, paired_difference
from normlab.errors import ConfigError
from normlab.study.spec import Check, Claim

Verdict = Literal["supported", "not supported", "undecided at this scale"]
# A claim stands or falls with its weakest check.
_WEAKEST_FIRST: tuple[Verdict, ...] = ("not supported", "undecided at this scale", "supported")


@dataclass(frozen=True)
class Sample:
    """One seed of one cell: a run, or a model measured at initialisation."""

    part: str
    settings: Mapping[str, Any]
    measure: Callable[[str], float]

    def matches(self, part: str | None, wanted: Mapping[str, Any]) -> bool:
        return part in (None, self.part) and all(self.settings.get(key) == wanted[key] for key in wanted)


@dataclass(frozen=True)
class Result:
    check: Check
    estimate: Interval | None
    """None when the runs that the check names were not made."""

    @property
    def verdict(self) -> Verdict:
        """Supported with the whole interval inside the bounds, not supported with all of it outside."""
        if self.estimate is None:
            return "undecided at this scale"
        spread = self.estimate.half_width or 0.0
        low, high = self.estimate.mean - spread, self.estimate.mean + spread
        above = -math.inf if self.check.above is None else self.check.above
        below = math.inf if self.check.below is None else self.check.below
        if above < low and high < below:
            return "supported"
        return "not supported" if high <= above or below <= low else "undecided at this scale"


@dataclass(frozen=True)
class Conclusion:
    claim: Claim
    results: list[Result]

    @property
    def deciding(self) -> Result:
        return min(self.results, key=lambda result: _WEAKEST_FIRST.index(result.verdict))

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict


def conclude(claim: Claim, samples: Sequence[Sample]) -> Conclusion:
    return Conclusion(claim, [Result(check, _estimate(check, samples)) for check in claim.checks])


def _estimate(check: Check, samples: Sequence[Sample]) -> Interval | None:
    values = _by_seed(check, check.of, samples)
    if check.minus is None:
        return interval(values.values())
    return paired_difference(values, _by_seed(check, check.of | check.minus, samples))


def _by_seed(check: Check, wanted: Mapping[str, Any], samples: Sequence[Sample]) -> dict[int, float]:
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
    values = {seed: float(sample.measure(check.measure)) for seed, sample in chosen.items()}
    # Leaving out the seeds that have no value would flatter a method that often fails.
    return values if all(map(math.isfinite, values.values())) else {}
