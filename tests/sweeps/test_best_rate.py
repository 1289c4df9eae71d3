import math
import random

import pytest

from normlab.sweeps.best_rate import Score, best_rate, next_rates, next_to_best


def searched(score, first=1e-3):
    scores = {}
    while rates := next_rates(scores, first):
        assert not set(rates) & set(scores) and len(scores) < 30
        scores |= {rate: score(rate) for rate in rates}
    return scores


@pytest.mark.parametrize("seed", range(20))
def test_the_best_rate_is_found_within_a_factor_of_2(seed):
    draw = random.Random(seed)
    best, rates = 10 ** draw.uniform(-4.5, -0.5), [1e-3, 4e-3, 0.016]
    while rate := next_to_best({rate: math.log(rate / best) ** 2 for rate in rates}, 1e-5, 1):
        assert rate not in rates
        rates.append(rate)
    assert min(abs(math.log2(rate / best)) for rate in rates) < 0.52
    assert min(rates) < best < max(rates)


@pytest.mark.parametrize("losses", [{1e-5: 1, 2e-5: 2}, {0.5: 2, 1: 1}, {1e-3: math.inf, 0.1: math.inf}])
def test_the_search_for_the_best_rate_ends_at_its_limits(losses):
    assert next_to_best(losses, 1e-5, 1) is None


@pytest.mark.parametrize("seed", range(20))
def test_the_grid_widens_until_the_best_rate_lies_inside_it(seed):
    best = 10 ** random.Random(seed).uniform(-5, -1)
    scores = searched(lambda rate: Score(math.log(rate / best) ** 2, True))
    assert min(scores) < best_rate(scores) < max(scores)
    assert abs(math.log2(best_rate(scores) / best)) < 0.52


@pytest.mark.parametrize("seed", range(20))
def test_the_search_leaves_a_plateau_of_dead_runs(seed):
    draw = random.Random(seed)
    edge = 10 ** draw.uniform(-5, -3.4)
    scores = searched(lambda rate: Score(2 - rate, True) if rate < edge else Score(3 + draw.random(), False))
    assert edge / 2.05 < best_rate(scores) < edge


def test_no_rate_is_picked_among_dead_runs():
    assert best_rate(searched(lambda rate: Score(3 + math.log(rate / 1e-3) ** 2, False))) is None


def test_a_rate_that_fails_on_one_seed_loses_to_one_that_learns_on_all():
    assert best_rate({1e-3: Score(2.1, True), 2e-3: Score(2.0, False)}) == 1e-3
