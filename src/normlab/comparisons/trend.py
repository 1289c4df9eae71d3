"""A power law in depth whose exponent may drift, and its prediction interval.

The exponent is a random walk in log depth, which makes the fit a cubic smoothing spline that goes on as a
straight line. So the deepest measurements count most, and an exact power law is kept.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

COVERAGE = 0.9
# Standard deviations: of a measured log rate from seed to seed, and of the exponent over one doubling of depth.
NOISE, DRIFT = 0.15, 0.2


@dataclass(frozen=True)
class Measured:
    """A value that is known to lie between `low` and `high`."""

    depth: int
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A value with its prediction interval for one new search."""

    value: float
    low: float
    high: float


class Trend:
    """Universal kriging of log value against log depth. The points must lie at three depths or more."""

    def __init__(self, points: Sequence[Measured], drift: float = DRIFT) -> None:
        self.points, self._drift = points, drift
        self._first = min(point.depth for point in points)
        self._x = np.log([point.depth / self._first for point in points])
        self._y = np.log([point.value for point in points])
        # A value is uniform within its bracket.
        noise = NOISE**2 + np.log([point.high / point.low for point in points]) ** 2 / 12
        line = np.stack([np.ones_like(self._x), self._x])
        covariance = self._covariance(self._x[:, None], self._x) + np.diag(noise)
        self._inverse = np.linalg.inv(np.block([[covariance, line.T], [line, np.zeros((2, 2))]]))
        # Points that scatter more than the constants allow widen the interval. A close fit never narrows it.
        self._misfit = max(1.0, float(self._y @ self._inverse[:-2, :-2] @ self._y) / (len(points) - 2))

    def at(self, depth: float) -> Estimate:
        x = np.log([depth / self._first])
        shared = np.concatenate([self._covariance(x, self._x), [1], x])
        weights = self._inverse @ shared
        mean = float(weights[:-2] @ self._y)
        variance = self._covariance(x, x)[0] - weights @ shared + NOISE**2
        reach = NormalDist().inv_cdf((1 + COVERAGE) / 2) * math.sqrt(self._misfit * variance)
        # Wild points must give a useless interval, not an overflow.
        return Estimate(*map(float, np.exp(np.clip([mean, mean - reach, mean + reach], -69, 69))))

    @property
    def exponent(self) -> float:
        """The one with which the trend goes on past the deepest point."""
        deepest = max(point.depth for point in self.points)
        return math.log2(self.at(2 * deepest).value / self.at(deepest).value)

    def _covariance(self, a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
        """That of an integrated random walk."""
        near, far = np.minimum(a, b), np.maximum(a, b)
        return np.asarray(self._drift**2 / math.log(2) * near**2 * (3 * far - near) / 6)
