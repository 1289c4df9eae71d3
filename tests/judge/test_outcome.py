import json

import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab.config.judge import Thresholds
from normlab.judge import blew_up, collapsed, explain, has_blown_up, is_dead, judge
from normlab.loggers.console import Terminal

PLAN = {"steps": 300, "warmup": 0.1, "schedule.final": 0.0}
MERGED = {"token_similarity": np.full((300, 6), 0.999)}


@pytest.mark.parametrize(
    ("end", "steps", "outcome"),
    [
        (2.5, 300, "learned"),
        (2.5, 40, "learned"),
        (FLOOR - 0.2, 300, "stalled"),
        (FLOOR + 1, 300, "stalled"),
        (FLOOR, 40, "undecided"),
        (40, 300, "diverged"),
        (40, 40, "diverged"),
    ],
)
def test_outcome_is_judged_against_the_floor(tmp_path, end, steps, outcome):
    run = write_run(tmp_path, curve(end, steps), layers={"grad_norm": level(steps=steps)})
    assert judge(run).outcome == outcome
    assert has_blown_up(run) == (outcome == "diverged")


def test_validation_decides_not_the_training_loss_or_the_old_verdict(tmp_path):
    run = write_run(tmp_path, curve(1.0), val_loss=FLOOR - 0.1)
    run.summary |= {"outcome": "learned", "val_loss": 1.0}
    assert judge(run).outcome == "stalled"
    assert judge(run, Thresholds(margin=0.05)).outcome == "learned"


def test_beating_the_unigram_loss_proves_nothing(tmp_path):
    # Copying visible tokens takes a model without context from 3.313 to 3.071, and the floor knows that.
    assert judge(write_run(tmp_path, curve(3.071), floor_loss=3.071)).outcome == "stalled"


def test_nan_at_step_seven(tmp_path):
    run = write_run(tmp_path, [*curve(3, 6), np.nan], val_loss=None)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["outcome"], summary["reason"]) == ("diverged", "The loss is not finite at step 7.")
    assert [(finding["kind"], finding["step"]) for finding in summary["findings"]] == [("non_finite", 7)]
    assert has_blown_up(run) and is_dead(run) and not is_dead(run, upto=6)


def test_last_update_that_ruins_the_weights_diverges(tmp_path):
    assert judge(write_run(tmp_path / "nan", curve(2.5), val_loss=np.nan)).outcome == "diverged"


def test_loss_that_comes_back_has_not_diverged(tmp_path):
    loss = curve(2.5)
    loss[100:110], loss[200] = 500, np.nan
    verdict = judge(write_run(tmp_path, loss))
    assert verdict.outcome == "learned"
    assert [(finding.kind, finding.step) for finding in verdict.findings] == [
        ("spike", 101),
        ("non_finite", 201),
    ]


@pytest.mark.parametrize(("end", "outcome"), [(2.5, "learned"), (FLOOR, "stalled")])
@pytest.mark.parametrize(("peak", "blown"), [(2e9, True), (np.inf, True), (np.nan, True), (8, False)])
def test_blow_up_is_told_although_the_loss_came_back(tmp_path, capsys, end, outcome, peak, blown):
    loss = curve(end)
    loss[100] = peak
    run = write_run(tmp_path, loss)
    assert (run.summary["outcome"], run.summary.pop("blew_up")) == (outcome, blown)
    assert judge(run).blew_up is blew_up(run) is blown
    Terminal().result(run)
    for words in (run.summary["reason"], explain(run).headline, capsys.readouterr().out):
        assert ("the loss blew up" in words and "at step 101" in words) == blown
    assert explain(run).headline.startswith("Learned after its loss blew up") == (blown and end == 2.5)


@pytest.mark.parametrize(
    ("status", "end", "norms", "outcome"),
    [
        ("interrupted", FLOOR, level(steps=200), "undecided"),
        ("crashed", FLOOR, level(steps=200), "undecided"),
        ("interrupted", 2.0, level(steps=200), "learned"),
        ("interrupted", FLOOR, starved(20, steps=200), "stalled"),
        ("stopped", FLOOR, starved(20, steps=200), "stalled"),
        ("stopped", FLOOR, level(steps=200), "stalled"),
        ("stopped", 900, level(steps=200), "diverged"),
    ],
)
def test_runs_that_ended_early(tmp_path, status, end, norms, outcome):
    run = write_run(
        tmp_path, curve(end, 200), config=PLAN, layers={"grad_norm": norms}, val_loss=None, status=status
    )
    assert judge(run).outcome == outcome


def test_without_a_floor_only_divergence_can_be_told(tmp_path):
    foreign = {"config": {"name": "mine"}, "val_loss": None, "floor_loss": None}
    verdict = judge(write_run(tmp_path / "fine", curve(2.0), **foreign))
    assert verdict.outcome == "undecided"
    assert "no floor" in verdict.reason
    assert judge(write_run(tmp_path / "blown", curve(90), **foreign)).outcome == "diverged"
    assert judge(write_run(tmp_path / "tiny", np.linspace(0.01, 0.05, 300), **foreign)).outcome == "undecided"
    assert judge(write_run(tmp_path / "empty", [], **foreign)).outcome == "undecided"


def first_stop(run):
    return next((step for step in range(10, 301, 10) if is_dead(run, upto=step)), None)


def test_starved_run_on_the_floor_is_stopped_after_a_fifth_of_its_steps(tmp_path):
    assert first_stop(write_run(tmp_path, curve(FLOOR), config=PLAN, layers={"grad_norm": starved(20)})) == 60


@pytest.mark.parametrize(
    ("loss", "norms"),
    [
        (curve(FLOOR), level()),
        (curve(FLOOR), starved(20, decades=2.5)),
        (curve(2.5) - 0.5, starved(20)),
        (curve(2.5), np.vstack([starved(1, steps=45), level(steps=255)])),
        (np.where((np.arange(300) // 10) == 9, 99, curve(2.5)), level()),
    ],
    ids=["slow", "a little starved", "learning all the same", "recovers", "a long spike"],
)
def test_run_that_may_still_learn_is_not_stopped(tmp_path, loss, norms):
    assert first_stop(write_run(tmp_path, loss, config=PLAN, layers={"grad_norm": norms})) is None


def test_death_at_a_step_equals_death_on_a_record_that_ends_there(tmp_path):
    loss, norms = curve(FLOOR), starved(90)
    whole = write_run(tmp_path / "whole", loss, config=PLAN, layers={"grad_norm": norms})
    for step in (1, 30, 75, 100, 120):
        layers = {"grad_norm": norms[:step]}
        part = write_run(tmp_path / str(step), loss[:step], config=PLAN, layers=layers, status="running")
        assert is_dead(part) == is_dead(whole, upto=step)


@pytest.mark.parametrize(
    ("loss", "layers", "outcome", "broke"),
    [
        (curve(2.5), {"grad_norm": level()}, "learned", False),
        (curve(FLOOR), {"grad_norm": starved(20)}, "stalled", True),
        (curve(FLOOR), MERGED | {"grad_norm": starved(20, decades=0.7)}, "stalled", True),
        (curve(2.5), MERGED | {"grad_norm": level()}, "learned", False),
        (np.linspace(5.6, 3.6, 300), {"grad_norm": level()}, "stalled", False),
        (np.linspace(5.6, 3.6, 300), MERGED, "stalled", False),
        (np.r_[5.6, np.linspace(60, FLOOR, 200), [FLOOR] * 99], {}, "stalled", True),
        (np.geomspace(5.6, 1e30, 300), {}, "diverged", True),
    ],
    ids=[
        "healthy",
        "starved",
        "merged and strained",
        "only merged",
        "slow",
        "merged at a tiny rate",
        "falls back",
        "blows up",
    ],
)
def test_collapse(tmp_path, loss, layers, outcome, broke):
    run = write_run(tmp_path, loss, config=PLAN, layers=layers)
    assert judge(run).outcome == outcome
    assert collapsed(run) == broke
