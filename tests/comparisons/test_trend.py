import math

import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline

from normlab.comparisons.trend import COVERAGE, DRIFT, NOISE, Measured, Trend


def exact(depths, values):
    return [Measured(depth, value, value, value) for depth, value in zip(depths, values, strict=True)]


@pytest.mark.parametrize("exponent", [-1.5, -0.5, 0, 0.3])
def test_a_power_law_is_kept(exponent):
    trend = Trend(exact([2, 5, 12], [0.03 * depth**exponent for depth in (2, 5, 12)]))
    assert trend.at(1000).value == pytest.approx(0.03 * 1000**exponent)
    assert trend.exponent == pytest.approx(exponent, abs=1e-9)


def test_it_is_scipys_smoothing_spline_continued_as_a_line():
    depths, rates = [1, 2, 3, 6, 12, 24], [0.04, 0.05, 0.03, 0.03, 0.012, 0.004]
    spline = make_smoothing_spline(np.log(depths), np.log(rates), lam=NOISE**2 * math.log(2) / DRIFT**2)
    trend, end = Trend(exact(depths, rates)), math.log(24)
    assert math.log(trend.at(5).value) == pytest.approx(spline(math.log(5)))
    assert math.log(trend.at(96).value) == pytest.approx(spline(end) + spline(end, 1) * math.log(4))


def test_the_interval_covers_a_simulated_drifting_exponent():
    draw, steps, hits = np.random.default_rng(0), 50, []
    for _ in range(1000):
        exponents = -0.5 + np.cumsum(draw.normal(0, DRIFT / math.sqrt(steps), 4 * steps))
        path = np.concatenate([[0], np.cumsum(exponents) * math.log(2) / steps])
        *shallow, deep = np.exp(path[[0, steps, 2 * steps, 4 * steps]] + draw.normal(0, NOISE, 4))
        found = Trend(exact([3, 6, 12], shallow)).at(48)
        hits.append(found.low <= deep <= found.high)
    # Scatter only ever widens the interval, so it covers a little more than it says.
    assert COVERAGE - 0.01 < np.mean(hits) < COVERAGE + 0.06


def test_distance_scatter_and_wide_brackets_each_widen_the_interval():
    def width(points, depth=48):
        found = Trend(points).at(depth)
        return found.high / found.low

    level = exact([3, 6, 12], [1, 1, 1])
    assert width(level, 200) > 2 * width(level)
    assert width(exact([3, 6, 12], [1, 2, 1])) > 2 * width(level)
    assert width([Measured(depth, 1, 0.5, 2) for depth in (3, 6, 12)]) > 2 * width(level)
