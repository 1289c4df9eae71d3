"""Student's t intervals over seeds."""

import math
import statistics
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

CONFIDENCE = 0.95
Seed = TypeVar("Seed", bound=Hashable)


@dataclass(frozen=True)
class Interval:
    mean: float
    half_width: float | None
    """None for a single value."""
    n: int
    welch_degrees: float | None = None
    """The degrees of freedom, where they are not n - 1."""
    level: float = 1 - CONFIDENCE
    """How often such an interval misses the true mean."""

    @property
    def ends(self) -> tuple[float, float]:
        return self.mean - (self.half_width or 0), self.mean + (self.half_width or 0)

    @property
    def excludes_zero(self) -> bool:
        return self.half_width is not None and abs(self.mean) > self.half_width

    @property
    def p_value(self) -> float:
        """Of the two-sided t test of a mean of zero."""
        from scipy.special import stdtr

        if not self.half_width:
            return float(not self.excludes_zero)
        error = self.half_width / t_quantile(self._degrees, self.level)
        return 2 * float(stdtr(self._degrees, -abs(self.mean) / error))

    def at_level(self, level: float) -> "Interval":
        if self.half_width is None:
            return self
        ratio = t_quantile(self._degrees, level) / t_quantile(self._degrees, self.level)
        return replace(self, half_width=self.half_width * ratio, level=level)

    @property
    def _degrees(self) -> float:
        return self.welch_degrees or self.n - 1

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        spread = "" if self.half_width is None else f" ± {self.half_width:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{spread}"


def t_quantile(degrees: float, level: float = 1 - CONFIDENCE) -> float:
    """What a standard error is multiplied by to give the interval's half width."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - level / 2))


def interval(values: Iterable[float]) -> Interval | None:
    """The mean with its interval, or None for no values. The values must be finite."""
    sample = [float(value) for value in values]
    if len(sample) < 2:
        return Interval(sample[0], None, 1) if sample else None
    error = statistics.stdev(sample) / math.sqrt(len(sample))
    return Interval(statistics.fmean(sample), t_quantile(len(sample) - 1) * error, len(sample))


def paired_difference(first: Mapping[Seed, float], second: Mapping[Seed, float]) -> Interval | None:
    """First minus second, over the seeds that both have. The runs of a pair share their noise."""
    return interval(first[seed] - second[seed] for seed in first if seed in second)


def unpaired_difference(first: list[float], second: list[float]) -> Interval:
    """First minus second with Welch's interval, for samples that share no seeds."""
    mean, n = statistics.fmean(first) - statistics.fmean(second), min(len(first), len(second))
    if n < 2:
        return Interval(mean, None, n)
    parts = [(statistics.variance(sample) / len(sample), len(sample) - 1) for sample in (first, second)]
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Interval(mean, 0.0, n)
    degrees = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
    return Interval(mean, t_quantile(degrees) * math.sqrt(variance), n, degrees)
