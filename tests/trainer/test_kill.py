"""Whatever ends a process, the same command goes on to the unbroken run's very bits."""

import os
import random
import signal
import time
from functools import partial

import pytest

from loggers.test_mirrors import tensorboard_points, wandb_points
from normlab import load_runs
from normlab.trainer import stop
from processes import (
    Forked,
    assert_identical,
    forget_slowed,
    only_run,
    runs_in,
    slowed,
    train,
    until,
    with_faults,
)
from support import QUICK

NOISY = [*QUICK, "dropout=0.1", "steps=60", "eval.every=15", "checkpoint.every=7"]
FAULTY = [*NOISY, "norm=faulty"]


def unbroken(folder, *settings):
    code, output = train(*settings, f"out={folder / 'unbroken'}")
    assert code == 0, output
    return only_run(folder / "unbroken")


def curves(points):
    return {tag: values for tag, values in points.items() if "tokens_per_s" not in tag}


@pytest.mark.parametrize(
    ("seed", "methods"),
    [
        (0, ["norm=prepbn", "placement=admin"]),
        *(pytest.param(seed, ["precision=fp16"][: seed % 2], marks=pytest.mark.slow) for seed in range(1, 9)),
    ],
)
def test_kills_at_random_moments_change_nothing(tmp_path, seed, methods):
    settings, out = [*NOISY, *methods, "checkpoint.every=3", "logger=tensorboard"], tmp_path / "killed"
    began = time.monotonic()
    expected = unbroken(tmp_path, *settings)
    draw, pace = random.Random(seed), min(0.01, (time.monotonic() - began) / 200)

    def has_reached(step):
        return out.exists() and (step < 0 or any(run.summary["steps_done"] >= step for run in runs_in(out)))

    # From before the first record to the verdict and the loggers' last rows.
    for step in [-1, 0, *sorted(draw.sample(range(1, 50), 4)), 60]:
        process = Forked("train", *settings, f"out={out}")
        until(partial(has_reached, step))
        time.sleep(draw.uniform(0, 3 * pace))
        process.signal(signal.SIGKILL)
        code, output = process.finish()
        assert code in (0, -signal.SIGKILL), output
        for run in load_runs(out):
            assert run.summary["status"] in ("interrupted", "finished")
            assert run.series("loss")[0].tolist() == list(range(1, run.summary["steps_done"] + 1))

    assert train(*settings, f"out={out}")[0] == 0
    assert_identical(only_run(out), expected)
    assert curves(tensorboard_points(only_run(out).path)) == curves(tensorboard_points(expected.path))
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize("shared_service", [False, True], ids=["alone", "under wandb agent"])
def test_no_logger_repeats_the_steps_between_checkpoint_and_kill(tmp_path, monkeypatch, shared_service):
    env = {}
    if shared_service:
        import wandb

        wandb.setup()
        env["WANDB_SERVICE"] = os.environ["WANDB_SERVICE"]
    armed, out = with_faults(tmp_path, monkeypatch), tmp_path / "runs"
    # Steps 1 to 10 have reached the loggers, and the checkpoint is of step 8.
    settings = [*FAULTY, "norm.fault=killed", "checkpoint.every=8", "steps=30", "logger=all", f"out={out}"]
    assert train(*settings, **env)[0] == -signal.SIGKILL
    assert (only_run(out).summary["status"], only_run(out).last_step) == ("interrupted", 10)
    armed.unlink()
    code, output = train(*settings, **env)
    assert (code, "Resuming after step 8." in output) == (0, True)
    run = only_run(out)
    for points in (tensorboard_points(run.path), wandb_points(run.path)):
        steps, losses = zip(*points["curves/loss"], strict=True)
        assert steps == tuple(range(1, 31))
        assert losses == pytest.approx(run.series("loss")[1], rel=1e-6)
        assert all(len(dict(values)) == len(values) for values in points.values())


def test_signals_save_and_stop_and_a_second_writer_is_refused(tmp_path, monkeypatch):
    armed, out = with_faults(tmp_path, monkeypatch), tmp_path / "runs"
    settings = [*FAULTY, "norm.fault=slow", "steps=150", "checkpoint.every=0"]
    for number in (signal.SIGINT, signal.SIGTERM):
        before = max((run.last_step for run in runs_in(out)), default=14)
        process = Forked("train", *settings, f"out={out}")
        until(lambda: any(run.last_step > before for run in runs_in(out)))  # noqa: B023
        if number == signal.SIGINT:
            process.signal(signal.SIGSTOP)
            for extra in ([], ["fresh=true"]):
                code, output = train(*settings, f"out={out}", *extra)
                assert (code, "Another process is writing" in output) == (2, True)
            assert only_run(out).summary["status"] == "running"
            process.signal(signal.SIGCONT)
        process.signal(number)
        code, output = process.finish()
        run = only_run(out)
        assert (code, run.summary["status"]) == (128 + number, "interrupted"), output
        assert max(run.checkpoints) == run.last_step
    armed.unlink()
    assert train(*settings, f"out={out}")[0] == 0
    assert_identical(only_run(out), unbroken(tmp_path, *settings))


def test_a_second_ctrl_c_does_not_wait(tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    process = Forked("train", *FAULTY, "norm.fault=stuck", "out=runs")
    slowed()
    process.signal(signal.SIGINT)
    # Once its loop has come round twice, the process has noted the first press and lives on.
    for _ in range(2):
        forget_slowed()
        slowed()
    time.sleep(stop._SAME_PRESS_S)
    process.signal(signal.SIGINT)
    code, output = process.finish()
    assert (code, "Traceback" in output) == (130, False)
    assert only_run(tmp_path / "runs").summary["status"] == "interrupted"


@pytest.mark.parametrize(("limit", "every"), [(60_000, 7), (3_000, 0)], ids=["checkpoint", "history"])
def test_a_full_disk_costs_nothing(tmp_path, limit, every):
    settings, out = [*NOISY, f"checkpoint.every={every}"], tmp_path / "runs"
    expected = unbroken(tmp_path, *settings)
    code, output = train(*settings, f"out={out}", file_size=limit)
    assert (code, "Free some space" in output, "Traceback" in output) == (2, True, False), output
    run = only_run(out)
    assert 0 < run.last_step == run.summary["steps_done"] < 60
    assert (run.metrics["loss"][: run.last_step] == expected.metrics["loss"][: run.last_step]).all()
    assert not list(out.rglob("*.partial"))
    assert train(*settings, f"out={out}")[0] == 0
    assert_identical(only_run(out), expected)
    assert not (run.path / "traceback.txt").exists()
