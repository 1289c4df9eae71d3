"""Runs that mostly skip their updates, and runs that die alike."""

import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab import Run
from normlab.judge import collapsed, explain
from normlab.trainer.launch import launch
from support import configure


def skipping(path, steps, end=FLOOR):
    skipped = np.isin(np.arange(1, 301), steps)
    norms = level()
    norms[skipped, :4] = np.nan
    metrics = {"skipped": skipped, "grad_norm": np.where(skipped, np.nan, 1)}
    return write_run(
        path,
        curve(end),
        config={"steps": 300, "precision": "fp16"},
        metrics=metrics,
        layers={"grad_norm": norms},
    )


@pytest.mark.parametrize(
    ("steps", "end", "outcome", "first"),
    [
        (range(41, 301), FLOOR, "diverged", 41),
        ([step for step in range(1, 301) if step % 4], FLOOR, "diverged", 1),
        ([3, *range(201, 300)], 2.5, "diverged", 201),
        (range(101, 131), 2.5, "learned", 101),
        ([*range(1, 17), 100, 200, 300], 2.5, "learned", None),
    ],
)
def test_a_run_that_mostly_skips_has_failed(tmp_path, steps, end, outcome, first):
    run = skipping(tmp_path, steps, end)
    found = [(one["kind"], one["step"], one["layers"]) for one in run.summary["findings"]]
    assert (run.summary["outcome"], found) == (outcome, [("non_finite", first, [3])] * bool(first))
    if outcome == "diverged":
        assert f"{len(steps)} of 300 steps" in run.summary["reason"]
        assert "precision=bf16" in explain(run).suggestions[0].overrides


def test_the_forward_pass_of_a_skipped_step_counts(tmp_path):
    skipped, sizes = np.arange(1, 301) == 100, level(1)
    sizes[skipped] = 1e4
    run = write_run(tmp_path, curve(2.5), metrics={"skipped": skipped}, layers={"stream_rms": sizes})
    assert [(one["kind"], one["step"]) for one in run.summary["findings"]] == [("exploding", 100)]


@pytest.mark.parametrize("late", [0, 0.5], ids=["soon on the floor", "late on the floor"])
@pytest.mark.parametrize(("decades", "outcome"), [(3.6, "stalled"), (2.9, "undecided")])
def test_runs_that_die_alike_all_collapsed(tmp_path, late, decades, outcome):
    loss = curve(FLOOR, 120) + late * (np.arange(120) < 60)
    layers = {
        "grad_norm": starved(20, decades, 120),
        "token_similarity": np.where(np.arange(120)[:, None] < 4, 0.5, np.ones(6)),
    }
    run = write_run(tmp_path, loss, layers=layers)
    assert (run.summary["outcome"], collapsed(run)) == (outcome, True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_shallow_post_ln_at_a_huge_rate_collapses_with_every_seed(tmp_path, seed):
    settings = [
        "recipe=classic",
        "placement=post",
        "depth=2",
        "lr=0.1",
        "steps=120",
        "width=32",
        "logger=none",
    ]
    assert collapsed(Run(launch(configure(*settings, f"seed={seed}", f"out={tmp_path}")).path))
