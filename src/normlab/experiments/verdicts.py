"""Hold a study's claims against what its runs say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from normlab.experiments.measures import BEST_RATE, COUNTS
from normlab.experiments.readings import Reading, Sample, read
from normlab.experiments.spec import Check, Claim

Support = Literal["supported", "not supported", "undecided at this scale"]
Flaw = Literal["too few seeds", "no baseline learns", "best rate at the edge"]
UNDECIDED: Support = "undecided at this scale"
LEAST_SEEDS = 3
# A claim stands or falls with its weakest check.
_WEAKEST_FIRST: tuple[Support, ...] = ("not supported", UNDECIDED, "supported")


@dataclass(frozen=True)
class JudgedCheck:
    check: Check
    reading: Reading
    flaws: Sequence[Flaw]
    """Why the reading decides nothing, wherever it lies."""

    @property
    def verdict(self) -> Support:
        """Supported with the whole interval inside the bounds, not supported with all of it outside."""
        if self.flaws or (estimate := self.reading.estimate) is None:
            return UNDECIDED
        if self.check.measure in (*COUNTS, BEST_RATE):
            # A few yes-or-no outcomes have no useful interval, so the seeds must agree. A tuned rate has none.
            assert self.reading.extremes
            low, high = self.reading.extremes
        else:
            assert estimate.half_width is not None
            low, high = estimate.ends
        above, below = self.check.bounds
        if above < low and high < below:
            return "supported"
        return "not supported" if high <= above or below <= low else UNDECIDED


@dataclass(frozen=True)
class Conclusion:
    claim: Claim
    results: list[JudgedCheck]

    @property
    def deciding(self) -> JudgedCheck:
        """A premise that fails, or else the weakest check."""
        for result in self.results:
            if result.check.premise and result.verdict != "supported":
                return result
        tests = (result for result in self.results if not result.check.premise)
        return min(tests, key=lambda result: _WEAKEST_FIRST.index(result.verdict))

    @property
    def verdict(self) -> Support:
        return UNDECIDED if self.deciding.check.premise else self.deciding.verdict


def conclude(claim: Claim, samples: Sequence[Sample]) -> Conclusion:
    return judge(claim, [read(check, samples) for check in claim.checks])


def judge(claim: Claim, readings: Sequence[Reading]) -> Conclusion:
    """`readings` has one for each check. Any model that the claim names can be its baseline."""
    trained = [cell.learned for reading in readings for cell in reading.cells if cell.learned is not None]

    def flaws(reading: Reading) -> list[Flaw]:
        if reading.estimate is None:
            return []
        found: dict[Flaw, bool] = {
            "too few seeds": min(reading.estimate.n, *(cell.seeds for cell in reading.cells)) < LEAST_SEEDS,
            "no baseline learns": bool(trained) and not any(trained),
            "best rate at the edge": any(cell.edge for cell in reading.cells),
        }
        return [flaw for flaw, present in found.items() if present]

    pairs = zip(claim.checks, readings, strict=True)
    return Conclusion(claim, [JudgedCheck(check, reading, flaws(reading)) for check, reading in pairs])
