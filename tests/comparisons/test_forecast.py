import random

import pytest

from normlab.comparisons.depth_series import best_rate, depth_series
from normlab.comparisons.forecast import Unsupported, forecast
from searches import search, searches, trial

FALLING = {2: 0.04, 4: 0.02, 8: 0.01}


def forecast_of(runs, depth=32):
    series = depth_series(runs)
    return forecast(max(series, key=lambda one: len(one.cells)), depth, series)


def refusal(runs, depth=32):
    with pytest.raises(Unsupported) as caught:
        forecast_of(runs, depth)
    return caught.value.reason, " ".join(caught.value.commands).split()


@pytest.mark.parametrize("seed", range(5))
def test_both_rates_of_a_power_law_are_found(tmp_path, seed):
    draw = random.Random(seed)
    scale, exponent = draw.uniform(0.03, 0.1), draw.uniform(-1.2, 0)
    found = forecast_of(searches(tmp_path, {depth: scale * depth**exponent for depth in (2, 4, 8)}))
    truth = scale * 32**exponent
    assert found.highest.low < truth < found.highest.high
    assert 1 / 1.7 < found.highest.value / truth < 1.7
    assert found.best.value == pytest.approx(truth / 4)


def test_the_best_rate_stays_under_the_highest(tmp_path):
    found = forecast_of(searches(tmp_path, FALLING, best=0.005), 128)
    assert found.best_trend.at(128).value > found.highest.high
    assert found.best.value < found.highest.value
    assert found.best.high < found.highest.high


def test_a_best_rate_before_a_cliff_is_the_one_that_was_tried(tmp_path):
    (series,) = depth_series(trial(tmp_path, 2, rate, 0.01, 0.02) for rate in (0.004, 0.008, 0.016))
    assert best_rate(series.cells[0]).value == 0.008


def test_a_best_rate_that_was_not_located_is_left_out(tmp_path):
    runs = searches(tmp_path, {2: 0.04, 4: 0.02})
    found = forecast_of([*runs, *(trial(tmp_path, 8, rate, 0.01, 0.0025) for rate in (0.008, 0.012))])
    assert found.highest and found.best is None
    (command,) = found.to_locate_best
    assert {"--best", "depth=8", "lr=0.008"} <= set(command.split())


def test_runs_at_the_target_depth_and_lone_runs_do_not_enter_the_fit(tmp_path):
    runs = searches(tmp_path, FALLING)
    found = forecast_of([*runs, *search(tmp_path, 32, 0.5), trial(tmp_path, 16, 0.3, 1, 1)])
    assert found.highest == forecast_of(runs).highest
    assert len(found.held_out) == 1
    assert found.notes == ["Runs that tried only one rate are left out, at depth 16."]


def test_more_seeds_narrow_the_interval(tmp_path):
    runs = searches(tmp_path, FALLING)
    one, two = (forecast_of(some).highest for some in (runs, runs + searches(tmp_path, FALLING, seed=1)))
    assert one.low < two.low < two.high < one.high


def test_no_rate_learns_past_a_depth_at_which_none_did(tmp_path):
    found = forecast_of(searches(tmp_path, {2: 0.02, 4: 0.008, 8: 0.0015}, slowest=0.002))
    assert found.no_rate == "Some rate learned at depth 4, but none at depth 8."
    assert found.highest is found.best is None
    assert {"frontier", "depth=32"} <= set(found.test.split())


def test_no_rate_learns_once_the_highest_is_too_low(tmp_path):
    runs = searches(tmp_path, FALLING, slowest=0.0015, best=0.005)
    assert forecast_of(runs, 16).no_rate is None
    assert "0.001 was already too low" in forecast_of(runs, 200).no_rate


def test_no_rate_learns_once_the_best_loss_misses_the_margin(tmp_path):
    runs = [run for depth in (2, 4, 8) for run in search(tmp_path, depth, 0.02, gain=1.5 / depth**0.5)]
    assert forecast_of(runs, 30).no_rate is None
    assert "to 0.15 nats under the floor" in forecast_of(runs, 100).no_rate


def test_a_depth_too_shallow_to_learn_is_left_out(tmp_path):
    runs = search(tmp_path, 1, 0.08, gain=0.1) + searches(tmp_path, {2: 0.04, 4: 0.02})
    reason, command = refusal(runs)
    assert "learned at depths 2 and 4 only" in reason and "depth=8" in command
    found = forecast_of(runs + search(tmp_path, 8, 0.01))
    assert [point.depth for point in found.highest_trend.points] == [2, 4, 8]
    assert "At depth 1 no rate learned" in found.notes[0]


@pytest.mark.parametrize(
    ("highest", "depth", "complaint", "fix"),
    [
        ({2: 0.04, 4: 0.02}, 32, "at depths 2 and 4 only", "depth=8"),
        ({6: 0.04}, 32, "at depth 6 only", "depth=3,12"),
        ({1: 0.04}, 3, "best measured", "depth=3"),
        (FALLING, 8, "not deeper", "depth=8"),
        (FALLING, 5, "not deeper", "depth=5"),
        ({2: 0.01, 4: 0.04, 8: 0.01}, 32, "not monotone: the highest rate", "seed=1,2"),
        ({2: 0.04, 4: 0.01, 8: 0.04}, 32, "not monotone: the highest rate", "depth=2,4,8"),
        ({2: 0.04, 4: 1e-9, 8: 0.01}, 32, "not monotone: no rate learned at depth 4", "depth=4"),
        ({2: 1e-9, 4: 1e-9, 8: 1e-9}, 32, "No rate learned at depths 2, 4 and 8", "steps=80"),
        ({2: 5, 4: 0.02, 8: 0.01}, 32, "bracket at depth 2 is open", "lr=1.0"),
    ],
)
def test_a_refusal_gives_the_reason_and_a_command(tmp_path, highest, depth, complaint, fix):
    reason, command = refusal(searches(tmp_path, highest), depth)
    assert complaint in reason
    assert fix in command


@pytest.mark.parametrize(
    ("rates", "complaint"), [((1e-3, 0.1), "the next rate tried is 0.1"), ((0.02, 0.04), "do not cover")]
)
def test_a_few_rates_are_no_search(tmp_path, rates, complaint):
    runs = searches(tmp_path, {2: 0.04, 4: 0.02}) + [trial(tmp_path, 8, rate, 0.01, 0.01) for rate in rates]
    assert complaint in refusal(runs)[0]


@pytest.mark.parametrize(("key", "value", "usual"), [("steps", 80, 40), ("judge.margin", 0.1, 0.25)])
def test_other_settings_are_never_pooled(tmp_path, key, value, usual):
    runs = searches(tmp_path, {2: 0.04, 4: 0.02}) + search(tmp_path, 8, 0.01, **{key: value})
    reason, command = refusal(runs)
    assert f"depth 8 do not count, as they have {key}={value}, not {key}={usual}" in reason
    assert "depth=8" in command and f"{key}={value}" not in command


@pytest.mark.parametrize("origin", [{"data_hash": "other"}, {"code_hash": "edited"}, {"parent": {"step": 9}}])
def test_other_text_other_code_and_branches_are_never_pooled(tmp_path, origin):
    runs, deepest = searches(tmp_path, {2: 0.04, 4: 0.02}), search(tmp_path, 8, 0.01)
    for run in runs + deepest:
        run.summary |= {"code_hash": "first"} | (origin if run in deepest else {})
    assert "at depths 2 and 4 only" in refusal(runs + deepest)[0]
