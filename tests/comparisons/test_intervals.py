import numpy as np
import pytest
from scipy import stats

from normlab.comparisons import interval, paired_difference
from normlab.comparisons.intervals import unpaired_difference


def bounds(estimate):
    return estimate.mean - estimate.half_width, estimate.mean + estimate.half_width


@pytest.mark.parametrize("n", [2, 3, 5, 30])
def test_intervals_equal_scipys_tests(n):
    random = np.random.default_rng(n)
    first, second, third = random.normal(3, 0.1, n), random.normal(3, 0.2, n), random.normal(2, 1, n + 2)
    assert bounds(interval(first)) == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    paired = paired_difference(dict(enumerate(first)), dict(reversed(list(enumerate(second)))))
    assert bounds(paired) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())
    welch = stats.ttest_ind(first, third, equal_var=False).confidence_interval()
    assert bounds(unpaired_difference(list(first), list(third))) == pytest.approx(welch)


def test_equal_methods_are_told_apart_one_time_in_twenty():
    samples = np.random.default_rng(0).normal(size=(2000, 2, 3))
    apart = [paired_difference(dict(enumerate(a)), dict(enumerate(b))).excludes_zero for a, b in samples]
    assert np.mean(apart) == pytest.approx(0.05, abs=0.015)


def test_one_value_has_no_interval():
    assert interval([]) is None
    assert f"{interval([2.5])}" == "2.500"
    assert not interval([2.5]).excludes_zero
    assert f"{interval([1, 2, 3]):+.2f}" == "+2.00 ± 2.48"
