"""Sweeps on this machine, with real worker processes."""

import base64
import os
import re
import shutil
import signal
import sys
import zlib

import psutil
import pytest
import yaml

from normlab import load_runs
from normlab.cli.main import main
from normlab.sweeps import pool
from normlab.sweeps.slots import Hardware, Slot
from processes import (
    assert_identical,
    finish,
    forget_slowed,
    is_alive,
    only_run,
    runs_in,
    slowed,
    started,
    train,
    until,
    with_faults,
)
from support import QUICK, ROOT

SETTINGS = [*QUICK, "dropout=0.1", "checkpoint.every=10", "threads=1"]


def sweep(*settings):
    return main(["train", "-m", *SETTINGS, *map(str, settings)])


def by_fault(out):
    return {run.config["norm.fault"]: run for run in load_runs(out)}


def test_no_failure_costs_another_run_and_a_rerun_does_only_what_is_missing(tmp_path, monkeypatch, capsys):
    armed = with_faults(tmp_path, monkeypatch)
    command = ["norm=faulty", "norm.fault=open_nan,raises,memory,killed,exits,nothing", "out=runs", "jobs=2"]
    assert sweep(*command) == 1
    output, runs = capsys.readouterr().out, by_fault("runs")
    assert {fault: (run.summary["status"], run.summary["outcome"]) for fault, run in runs.items()} == {
        "open_nan": ("finished", "diverged"),
        "raises": ("crashed", "undecided"),
        "memory": ("crashed", "undecided"),
        "killed": ("interrupted", "undecided"),
        "exits": ("crashed", "undecided"),
        "nothing": ("finished", "undecided"),
    }
    for fault, words in {
        "raises": "set_progress",
        "memory": "allocate",
        "killed": "SIGKILL",
        "exits": "code 0",
    }.items():
        trace = runs[fault].path / "traceback.txt"
        assert words in trace.read_text()
        assert str(trace) in output
        assert runs[fault].summary["steps_done"] >= 10
    assert output.startswith("6 runs over norm.fault.\n")
    assert "ValueError: on [bold]purpose" in output
    assert re.search(r"\[1/6\].* left\).*\[6/6\].*Final validation loss.*Page: ", output, re.DOTALL)

    armed.unlink()
    written = {fault: (run.path / "summary.json").stat().st_mtime_ns for fault, run in runs.items()}
    assert sweep(*command) == 0
    assert "Already finished: 2 of 6" in capsys.readouterr().out
    runs = by_fault("runs")
    untouched = [f for f, run in runs.items() if (run.path / "summary.json").stat().st_mtime_ns == written[f]]
    assert sorted(untouched) == ["nothing", "open_nan"]

    assert train(*SETTINGS, "norm=faulty", "out=alone")[0] == 0
    alone = only_run(tmp_path / "alone")
    assert alone.name == runs["nothing"].name
    for fault in ("nothing", "raises", "memory", "killed", "exits"):
        assert_identical(runs[fault], alone)


def test_a_sweep_reports_its_own_runs_longest_first_and_repeats_without_torch(tmp_path, capsys):
    assert main(["train", *SETTINGS, "depth=7", "steps=2", f"out={tmp_path}"]) == 0
    capsys.readouterr()
    command = ["depth=1,3", "placement=rezero,pre", "norm=layernorm,rmsnorm", "jobs=1", f"out={tmp_path}"]
    assert sweep(*command, "steps=3") == 0
    head, _, rest = capsys.readouterr().out.partition("Training 6 runs")
    assert head.startswith("6 runs")
    assert "Left out 2 combinations" in head
    assert re.findall(r"/6\] .*depth=(\d)", rest) == list("333111")
    assert not re.search(r"^7 |depth=7", rest, re.MULTILINE)
    [page] = tmp_path.glob("*.html")
    assert f"Page: {page}" in rest
    packed = re.search(r'<script id="facts"[^>]*>([^<]*)', page.read_text())[1]
    facts = zlib.decompress(base64.b64decode(packed)).decode()
    assert {run.config["depth"] for run in load_runs(tmp_path) if run.name not in facts} == {7}

    script = "import sys; from normlab.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    with started("train", "-m", *SETTINGS, *command, "steps=3", program=["-c", script]) as process:
        code, output = finish(process)
    assert (code, "Already finished: 6 of 6" in output, f"Page: {page}" in output) == (0, True, True), output


def test_runs_share_a_wandb_group_that_the_same_command_finds_again(tmp_path):
    def groups(*settings):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "normlab.sweeps.run.train_jobs", lambda queue: seen.extend(queue.waiting) or queue.result()
            )
            seen = []
            assert sweep("logger=wandb", f"out={out}", *settings) == 0
        return {job.config.wandb.group for job in seen}

    [group] = groups("seed=0,1")
    assert groups("seed=1,0", "jobs=1") == {group} != groups("seed=0,2")
    assert groups("seed=0,1", "wandb.group=mine") == {"mine"}


def test_each_run_sees_one_gpu_and_memory_holds_runs_back(tmp_path, monkeypatch):
    begun, worker = [], pool.Worker

    def spy(task, config, slot):
        begun.append((slot.gpu, sum(run.summary["status"] == "finished" for run in runs_in(tmp_path))))
        # A forked worker starts sooner, and there is no GPU to mind.
        return worker(task, config, Slot(slot.threads))

    monkeypatch.setattr(pool, "Worker", spy)
    monkeypatch.setattr(pool, "usable_memory", lambda: 1)
    monkeypatch.setattr(pool, "find_hardware", lambda config: Hardware(2, ["GPU-a", "GPU-b"]))
    assert sweep("steps=2", "seed=0,1", f"out={tmp_path}") == 0
    assert begun == [("GPU-a", 0), ("GPU-b", 0)]
    monkeypatch.setattr(pool, "find_hardware", lambda config: Hardware(2))
    assert sweep("steps=2", "seed=2,3", f"out={tmp_path}") == 0
    assert begun[2:] == [(None, 2), (None, 3)]


@pytest.mark.slow
def test_workers_that_cannot_be_forked_give_the_same_run(tmp_path):
    scratch = tmp_path / ("long" * 30)
    scratch.mkdir()
    with started(
        "train", "-m", *SETTINGS, "seed=0,1", f"out={tmp_path / 'runs'}", TMPDIR=str(scratch)
    ) as process:
        code, output = finish(process)
    assert code == 0, output
    assert train(*SETTINGS, f"out={tmp_path / 'alone'}")[0] == 0
    assert_identical(load_runs(tmp_path / "runs")[0], only_run(tmp_path / "alone"))


def test_a_setting_that_only_the_workers_can_refuse_is_reported_once(tmp_path, capsys):
    absent = "cuda" if sys.platform == "darwin" else "mps"
    assert sweep("seed=0,1", f"device={absent}", f"out={tmp_path}") == 1
    assert capsys.readouterr().out.count("finds no such device") == 1
    assert not list(tmp_path.iterdir())


def test_signals_end_a_sweep_with_all_its_processes_and_lose_nothing(tmp_path, monkeypatch):
    armed = with_faults(tmp_path, monkeypatch)
    settings = ["norm=faulty", "norm.fault=slow", "steps=120", "checkpoint.every=0"]
    grid = ["seed=0,1,2", "jobs=2", "out=runs"]
    endings = [
        (signal.SIGKILL, os.kill),
        # Ctrl-C reaches the whole process group, and `kill` only the sweep.
        (signal.SIGINT, os.killpg),
        (signal.SIGTERM, os.kill),
    ]
    for number, send in endings:
        forget_slowed()
        with started("train", "-m", *SETTINGS, *settings, *grid) as process:
            slowed(2)
            family = process.children(recursive=True)
            send(process.pid, number)
            code, output = finish(process)
            until(lambda: not any(map(is_alive, family)))  # noqa: B023
        assert "Traceback" not in output
        assert {run.summary["status"] for run in load_runs("runs")} == {"interrupted"}
        if number != signal.SIGKILL:
            assert (code, "The same command trains only the unfinished runs" in output) == (
                128 + number,
                True,
            )
            saved = [max(run.checkpoints, default=0) == run.last_step for run in load_runs("runs")]
            assert saved.count(True) >= 2
    armed.unlink()
    assert sweep(*settings, *grid) == 0
    assert train(*SETTINGS, *settings, "out=alone")[0] == 0
    assert_identical(load_runs("runs")[0], only_run(tmp_path / "alone"))


@pytest.mark.slow
def test_code_edited_during_a_sweep_changes_neither_its_runs_nor_their_hash(tmp_path, monkeypatch):
    armed = with_faults(tmp_path, monkeypatch)
    for folder in ("src", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / "copy" / folder)
    settings = ["-m", *SETTINGS, "norm=faulty,rmsnorm", "norm.fault=slow", "steps=100", "jobs=1"]
    with started("train", *settings, "out=runs", PYTHONPATH=str(tmp_path / "copy" / "src")) as process:
        [worker] = slowed()
        worker.suspend()
        (tmp_path / "copy/src/normlab/model/norms/rmsnorm.py").write_text("raise ValueError('half edited')")
        armed.unlink()
        worker.resume()
        code, output = finish(process)
    assert code == 0, output
    assert main(["train", *SETTINGS, "norm=rmsnorm", "steps=100", "out=alone"]) == 0
    assert only_run(tmp_path / "alone").name == load_runs("runs")[1].name
    assert not psutil.pid_exists(worker.pid)


def test_the_wandb_sweep_file_gives_commands_that_train_accepts(capsys):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    search = yaml.safe_load((ROOT / "scripts" / "wandb_sweep.yaml").read_text())
    drawn = {
        key: {"value": rule["values"][-1] if "values" in rule else rule["min"] / 3}
        for key, rule in search["parameters"].items()
    }
    macros = create_sweep_command_args({"args": drawn})
    assert search["command"][:3] == ["${env}", "${interpreter}", "${program}"]
    assert (ROOT / search["program"]).exists()
    arguments = [word for part in search["command"][3:] for word in macros.get(part.strip("${}"), [part])]
    assert main(["train", "--cfg", *arguments]) == 0
    settings = yaml.safe_load(capsys.readouterr().out)
    assert {key: settings[key] for key in drawn} == {key: rule["value"] for key, rule in drawn.items()}
    assert settings["logger"] == "wandb"
