import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab.analysis import has_blown_up, is_dead, judge


@pytest.mark.parametrize(
    ("end", "steps", "outcome"),
    [(2.5, 300, "learned"), (FLOOR - 0.2, 300, "stalled"), (FLOOR, 40, "undecided"), (40, 300, "diverged")],
)
def test_outcome_is_judged_against_the_floor(tmp_path, end, steps, outcome):
    run = write_run(tmp_path, curve(end, steps), layers={"grad_norm": level(steps=steps)})
    assert judge(run).outcome == outcome
    assert has_blown_up(run) == (outcome == "diverged")


def test_nan_at_step_seven(tmp_path):
    verdict = judge(write_run(tmp_path, [*curve(3, 6), np.nan], val_loss=None))
    assert (verdict.outcome, verdict.findings[0].step) == ("diverged", 7)


def test_starved_run_on_the_floor_is_dead(tmp_path):
    run = write_run(tmp_path, curve(FLOOR), layers={"grad_norm": starved(20)})
    assert is_dead(run)
    assert [(finding.kind, finding.step) for finding in judge(run).findings] == [("vanishing", 20)]
