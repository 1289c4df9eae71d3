import re

import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab.judge import explain
from normlab.judge.early_call import RIGHT, SCORED_RUNS, early_call
from normlab.judge.record import Record
from support import ROOT

PLAN = {"steps": 300, "warmup": 0.1, "schedule.final": 0.0}


def unfinished(path, loss, norms, steps, config=PLAN):
    return write_run(
        path, loss[:steps], config=config, layers={"grad_norm": norms[:steps]}, status="interrupted"
    )


@pytest.mark.parametrize(
    ("loss", "norms", "outcome"),
    [
        (curve(2.5), level(), "learned"),
        (curve(FLOOR), starved(20), "stalled"),
        (np.linspace(5.6, 3.6, 300), level(), "stalled"),
        (np.r_[5.6, np.linspace(60, FLOOR, 200), [FLOOR] * 99], level(), "stalled"),
        (np.geomspace(5.6, 1e30, 300), level(), "diverged"),
    ],
    ids=["healthy", "starved", "slow", "falls back", "blows up"],
)
def test_call_at_a_quarter_sees_nothing_later_and_agrees_with_the_end(tmp_path, loss, norms, outcome):
    whole = write_run(tmp_path / "whole", loss, config=PLAN, layers={"grad_norm": norms})
    call = explain(unfinished(tmp_path / "part", loss, norms, 75)).call
    assert call == early_call(Record(whole, upto=75))
    assert call.outcome == whole.summary["outcome"] == outcome
    assert explain(whole).call is None


@pytest.mark.parametrize(("steps", "share"), [(75, 0.25), (149, 0.25), (150, 0.5), (290, 0.5)])
def test_call_comes_with_the_reliability_measured_no_later(tmp_path, steps, share):
    explanation = explain(unfinished(tmp_path, curve(2.0), level(), steps))
    assert re.search(
        rf"Early call at step {steps} of 300: .* at {share:.0%} .* {RIGHT[share]} of {SCORED_RUNS}",
        explanation.text(999),
    )


@pytest.mark.parametrize("steps", [20, 80, 149])
def test_a_run_in_its_first_half_is_not_blamed_for_being_slow(tmp_path, steps):
    layers = {"update_ratio": level(1e-4, steps), "weight_norm": level(20, steps)}
    loss = np.linspace(5.6, FLOOR + 0.1, steps)
    run = write_run(tmp_path, loss, config=PLAN, layers=layers, status="interrupted")
    assert (explain(run).cause, explain(run).suggestions) == (None, [])
    assert steps < 75 or explain(run).call.words == "may stall"


def test_no_call_too_early_or_without_a_plan(tmp_path):
    assert explain(unfinished(tmp_path / "early", curve(2.5), level(), 74)).call is None
    assert explain(unfinished(tmp_path / "own", curve(2.5), level(), 99, {"depth": 6})).call is None


@pytest.mark.parametrize(("end", "outcome"), [(-0.2, "stalled"), (-0.3, "learned")])
def test_near_the_end_the_call_is_the_loss_itself(tmp_path, end, outcome):
    call = explain(unfinished(tmp_path, np.full(300, FLOOR + end), level(), 295)).call
    assert call.outcome == outcome


def test_reliability_is_that_of_the_published_scorecard():
    page = (ROOT / "results" / "advice" / "README.md").read_text(encoding="utf-8")
    row = re.search(r"^\| All \|.*", page, re.MULTILINE)[0]
    assert re.findall(r"\d+ of \d+", row) == [f"{right} of {SCORED_RUNS}" for right in RIGHT.values()]
