"""A branch with other `steps` goes on from where its parent's schedules stood."""

import shutil

import numpy as np
import pytest

import normlab
from normlab.cli.main import main
from normlab.runs import Run
from normlab.runs.folder import write_json
from processes import assert_identical
from support import QUICK

SETTINGS = [*QUICK, "recipe=classic", "depth=1", "steps=30", "warmup=0.2", "lr=1e-3", "threads=1"]
SETTINGS += ["probe.every=0", "checkpoint.every=5", "checkpoint.keep=20"]


@pytest.fixture
def train(tmp_path):
    def train(*settings):
        before = set(tmp_path.glob("*/summary.json"))
        assert main(["train", *map(str, settings), f"out={tmp_path}"]) == 0
        [new] = set(tmp_path.glob("*/summary.json")) - before
        return Run(new.parent)

    return train


def rates(run):
    return run.series("lr")[1] / 1e-3


@pytest.mark.parametrize("schedule", ["cosine", "linear", "wsd", "noam", "constant"])
def test_the_rate_moves_no_faster_than_in_the_warm_up(train, schedule):
    parent = train(*SETTINGS, f"schedule={schedule}")
    for step, steps in ((30, 60), (15, 60), (3, 45), (15, 25)):
        branch = train(f"resume={parent.path}", f"resume_step={step}", f"steps={steps}")
        found = rates(branch)
        assert (branch.config["warmup"], len(found)) == (6, steps)
        assert found[:step].tolist() == rates(parent)[:step].tolist()
        assert np.abs(np.diff(found)).max() <= 1 / 5 + 1e-9
        if step > 6:
            assert 0.8 * found[step - 1] < found[step] <= found[step - 1]
        if (step, steps) == (30, 60):
            # The added steps are not spent at the rate to which the parent had decayed.
            assert found[30:].max() > 0.25
        if schedule in ("cosine", "linear"):
            assert found[-1] < 0.15


def test_a_longer_wsd_run_from_its_plateau_is_the_run_that_was_long_from_the_start(train):
    parent = train(*SETTINGS, "schedule=wsd")
    branch = train(f"resume={parent.path}", "resume_step=20", "steps=40")
    assert rates(branch).tolist() == rates(train(*SETTINGS, "schedule=wsd", "steps=40", "warmup=6")).tolist()


def test_a_new_lr_scales_the_rate_and_a_new_schedule_starts_from_it(train):
    parent = train(*SETTINGS, "schedule=constant", "warmup=0")
    branch = train(f"resume={parent.path}", "steps=40", "lr=5e-4", "schedule=linear")
    assert rates(branch)[30] == pytest.approx(0.5 * 10 / 11)
    assert (np.diff(rates(branch)[30:]) < 0).all()


@pytest.mark.parametrize(
    ("method", "buffer", "ends_at"),
    [(["norm=prepbn", "norm.fade=1.0"], ".blend", 0), (["placement=prores"], ".scale", 1)],
)
def test_the_models_own_schedules_neither_jump_nor_turn_back(train, method, buffer, ends_at):
    def left(run, step):
        [value, *_] = (v for k, v in normlab.load_model(run.path, step).named_buffers() if k.endswith(buffer))
        return abs(value.item() - ends_at)

    often = ["checkpoint.every=1", "checkpoint.keep=50", "eval.every=1"]
    parent = train(*SETTINGS, *method, *often, "steps=20")
    for step, steps in ((3, 40), (20, 25), (3, 12)):
        branch = train(f"resume={parent.path}", f"resume_step={step}", f"steps={steps}")
        course = [left(parent, step), *(left(branch, at) for at in (step + 1, step + 2, steps))]
        assert course == sorted(course, reverse=True) and course[-1] == 0
        assert course[0] - course[1] <= 2.5 * (left(parent, 2) - left(parent, 3))


def test_such_a_branch_resumes_and_branches_exactly(train, tmp_path):
    parent = train(*SETTINGS, "norm=prepbn", "norm.fade=1.0", "dropout=0.1")
    command = [f"resume={parent.path}", "resume_step=20", "steps=50"]
    branch = train(*command)
    handover = {"step": 20, "rate": rates(parent)[19], "progress": 20 / 30, "first_steps": 30}
    assert branch.summary["parent"]["handover"] == handover
    expected = Run(shutil.copytree(branch.path, tmp_path / "aside" / "expected"))
    for again in (command, [f"resume={branch.path}"]):
        write_json(branch.path / "summary.json", branch.summary | {"status": "running"})
        for step in range(30, 51, 5):
            branch.checkpoints[step].unlink()
        assert main(["train", *again]) == 0
        assert_identical(Run(branch.path), expected)
    assert_identical(train(f"resume={branch.path}", "resume_step=23"), expected)
    longer = rates(train(f"resume={branch.path}", "resume_step=25", "steps=70"))
    assert longer[25] == pytest.approx(longer[24], rel=0.05)
