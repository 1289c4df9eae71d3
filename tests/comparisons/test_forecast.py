import runpy

import pytest

from normlab.comparisons.depth_series import best_rate, depth_series
from normlab.comparisons.forecast import Unsupported, forecast
from searches import search, searches, trial
from support import ROOT

FALLING = {2: 0.04, 4: 0.02, 8: 0.01}


def forecast_of(runs, depth=32):
    (series,) = depth_series(runs)
    return forecast(series, depth)


def refusal(runs, depth=32):
    with pytest.raises(Unsupported) as caught:
        forecast_of(runs, depth)
    return caught.value.reason, " ".join(caught.value.commands).split()


def test_both_rates_of_the_deepest_search_fall_with_the_root_of_depth(tmp_path):
    found = forecast_of(search(tmp_path, 8, 0.01))
    (cell,) = found.cells
    assert found.highest.value == pytest.approx((cell.learned * cell.fails) ** 0.5 / 2)
    assert (found.highest.low, found.highest.high) == pytest.approx((cell.learned / 4, cell.fails))
    assert found.best.value == pytest.approx(0.0025 / 2)


def test_the_range_holds_a_rate_that_a_parametrisation_keeps(tmp_path):
    found = forecast_of(search(tmp_path, 8, 0.01, **{"parametrization.base_depth": 2}), 800)
    assert found.best.value == pytest.approx(0.0025 / 10)
    assert found.best.high >= 0.0025


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 1])
def test_the_range_holds_a_power_law_that_the_searches_show(tmp_path, exponent):
    found = forecast_of(searches(tmp_path, {depth: 0.02 * (depth / 4) ** exponent for depth in (2, 8)}))
    truth = 0.02 * 8**exponent
    assert found.highest.low < truth < found.highest.high
    assert found.best.low < truth / 4 < found.best.high <= found.highest.high


def test_a_best_rate_before_a_cliff_is_the_one_that_was_tried(tmp_path):
    (series,) = depth_series(trial(tmp_path, 2, rate, 0.01, 0.02) for rate in (0.004, 0.008, 0.016))
    assert best_rate(series.cells[0]).value == 0.008


def test_a_best_rate_that_was_not_located_is_left_out(tmp_path):
    runs = searches(tmp_path, {2: 0.04, 4: 0.02})
    found = forecast_of([*runs, *(trial(tmp_path, 8, rate, 0.01, 0.0025) for rate in (0.008, 0.012))])
    assert found.highest and found.best is None
    (command,) = found.to_locate_best
    assert {"--best", "depth=8", "lr=0.008"} <= set(command.split())


def test_runs_at_the_target_depth_and_lone_runs_are_left_out(tmp_path):
    runs = searches(tmp_path, FALLING)
    found = forecast_of([*runs, *search(tmp_path, 32, 0.5), trial(tmp_path, 16, 0.3, 1, 1)])
    assert found.highest == forecast_of(runs).highest
    assert len(found.held_out) == 1
    assert found.notes == ["Runs that tried only one rate are left out, at depth 16."]


def test_the_range_spans_seeds_that_disagree(tmp_path):
    runs = [search(tmp_path, 8, rate, seed=seed) for seed, rate in enumerate([0.01, 0.04])]
    low, high, both = (forecast_of(some).highest for some in (*runs, runs[0] + runs[1]))
    assert (both.low, both.value, both.high) == pytest.approx(
        (low.low, (low.value * high.value) ** 0.5, high.high)
    )


def test_no_rate_learns_past_a_depth_at_which_none_did(tmp_path):
    found = forecast_of(searches(tmp_path, {2: 0.02, 4: 0.008, 8: 0.0015}, slowest=0.002))
    assert found.notes == ["At depth 32 no rate will learn: none did at depth 8."]
    assert found.highest is found.best is None
    assert {"frontier", "depth=32"} <= set(found.test.split())


def test_a_depth_too_shallow_to_learn_is_left_out(tmp_path):
    runs = search(tmp_path, 8, 0.01)
    assert forecast_of(runs + search(tmp_path, 1, 0.08, gain=0.1)).highest == forecast_of(runs).highest


@pytest.mark.parametrize(
    ("highest", "depth", "complaint", "fix"),
    [
        ({8: 0.01}, 8, "not deeper", "depth=8"),
        (FALLING, 5, "not deeper", "depth=5"),
        ({2: 1e-9, 4: 1e-9, 8: 1e-9}, 32, "No rate learned at depths 2, 4 and 8", "steps=80"),
        ({2: 0.02, 4: 5}, 32, "bracket at depth 4 is open", "lr=1.0"),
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


@pytest.mark.parametrize("setting", [{"steps": 80}, {"judge.margin": 0.1}])
def test_other_settings_are_never_pooled(tmp_path, setting):
    runs = search(tmp_path, 4, 0.02) + search(tmp_path, 8, 0.01, **setting)
    assert [len(series.cells) for series in depth_series(runs)] == [1, 1]


@pytest.mark.parametrize("origin", [{"data_hash": "other"}, {"code_hash": "edited"}, {"parent": {"step": 9}}])
def test_other_text_other_code_and_branches_are_never_pooled(tmp_path, origin):
    runs, deepest = search(tmp_path, 4, 0.02), search(tmp_path, 8, 0.01)
    for run in runs + deepest:
        run.summary |= {"code_hash": "first"} | (origin if run in deepest else {})
    assert {len(series.cells) for series in depth_series(runs + deepest)} == {1}


def test_the_published_score_is_that_of_the_code():
    page = runpy.run_path(str(ROOT / "scripts" / "forecast" / "score.py"))["page"]()
    assert page == (ROOT / "results" / "forecast" / "README.md").read_text(encoding="utf-8")
