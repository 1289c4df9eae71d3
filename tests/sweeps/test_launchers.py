"""Hydra's launchers. submitit_local takes the same path as Slurm, with processes of this machine."""

import os
import signal
from importlib.util import find_spec

import pytest

from normlab import load_runs
from normlab.cli.main import main
from processes import assert_identical, finish, is_alive, slowed, started, train, until, with_faults
from support import QUICK

SETTINGS = [*QUICK, "dropout=0.1"]
needs_submitit = pytest.mark.skipif(not find_spec("submitit"), reason="needs normlab[slurm]")


@needs_submitit
def test_a_preempted_job_is_requeued_from_its_checkpoint_and_outlasts_a_killed_one(tmp_path, monkeypatch):
    armed, out = with_faults(tmp_path, monkeypatch), tmp_path / "数据, (1)"
    settings = [*SETTINGS, "norm=faulty", "steps=150", "checkpoint.every=0"]
    command = ["-m", *settings, "norm.fault=killed,slow", "fresh=true", f"out={out}"]
    with started("train", *command, "hydra/launcher=submitit_local") as process:
        [job] = slowed()
        until(lambda: any(run.summary["status"] == "interrupted" for run in load_runs(out)))
        # Slurm sends SIGTERM first, and then the warning that submitit asked for.
        job.send_signal(signal.SIGTERM)
        until(lambda: list(out.glob("*/checkpoints/*.pt")))
        # The scheduler is held, or it could restart the job before we have looked.
        scheduler = job.parent()
        scheduler.suspend()
        job.send_signal(signal.SIGUSR2)
        until(lambda: not is_alive(job))
        until(lambda: [run.summary["status"] for run in load_runs(out)] == ["interrupted"] * 2)
        saved = max(step for run in load_runs(out) for step in run.checkpoints)
        armed.unlink()
        scheduler.resume()
        code, output = finish(process)
    assert (code, "1 run failed: The job ended without a result" in output) == (1, True), output
    runs = {run.config["norm.fault"]: run for run in load_runs(out)}
    assert (runs["killed"].path / "traceback.txt").exists()
    logs = "".join(path.read_text() for path in out.glob(".launcher/*/.submitit/*/*.out"))
    assert "Requeued job" in logs
    assert f"Resuming after step {saved}." in logs
    assert train(*settings, "out=alone")[0] == 0
    assert_identical(runs["slow"], load_runs("alone")[0])


def test_a_users_own_launcher_file_gets_only_the_missing_cells(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs/hydra/launcher").mkdir(parents=True)
    (tmp_path / "configs/hydra/launcher/mine.yaml").write_text("defaults:\n  - basic\n")
    grid = ["-m", *SETTINGS, "steps=2", "placement=rezero,pre", "norm=layernorm,batchnorm", "objective=clm"]
    launcher = ["hydra/launcher=mine", "hydra.sweep.dir=logs"]
    assert train(*SETTINGS, "steps=2", "objective=clm")[0] == 0
    code, output = train(*grid, *launcher)
    assert code == 0, output
    for words in ("2 runs", "Skipped: norm=batchnorm", "Left out 1 combination", "Already finished: 1 of 2"):
        assert words in output
    assert [path.name for path in (tmp_path / "logs").iterdir()] == ["0"]
    assert [run.summary["status"] for run in load_runs()] == ["finished"] * 2


@needs_submitit
def test_the_slurm_config_asks_sbatch_for_a_requeueable_array(tmp_path):
    for name, script in {
        "srun": "",
        "sbatch": f'cp "$1" {tmp_path}/script; echo no such queue >&2; exit 1',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    launcher = [
        "hydra/launcher=slurm",
        "hydra.launcher.partition=night",
        "hydra.launcher.setup=['module load x']",
    ]
    code, output = train(
        "-m", *SETTINGS, "seed=0,1,2", f"out={tmp_path}", *launcher, PATH=f"{tmp_path}:{os.environ['PATH']}"
    )
    assert (code, "no such queue" in output) == (1, True), output
    lines = (tmp_path / "script").read_text().splitlines()
    for option in ("array=0-2%3", "partition=night", "gpus-per-node=1", "requeue", "signal=USR2@120"):
        assert f"#SBATCH --{option}" in lines
    assert "module load x" in lines


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["hydra/sweeper=optuna"], "expands the grid itself"),
        (["hydra.run.dir=here"], "use out="),
        (["hydra.sweep.dir=here"], "without hydra/launcher="),
        (["hydra.launcher.partition=night"], "without hydra/launcher="),
        (["hydra/launcher=basic", "hydra.job.chdir=true"], "has no effect"),
        (["hydra/launcher=basic", "jobs=2"], "the launcher decides"),
        (["hydra/launcher=nowhere"], "Could not find 'hydra/launcher/nowhere'"),
        (["hydra/launcher=basic", "hydra.launcher.partition=night"], "partition"),
        pytest.param(
            ["hydra/launcher=slurm", "hydra.launcher.nodes=2"], "use torchrun", marks=needs_submitit
        ),
        pytest.param(["hydra/launcher=slurm", "hydra.launcher.mem_gb=much"], "mem_gb", marks=needs_submitit),
    ],
)
def test_hydras_settings_are_never_ignored(tmp_path, capsys, overrides, complaint):
    assert main(["train", *SETTINGS, f"out={tmp_path}", *overrides]) == 2
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
