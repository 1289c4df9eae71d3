"""`normlab explain --try`."""

import re
import shlex
import shutil

import pytest

from histories import FLOOR, curve, write_run
from normlab import load_runs
from normlab.cli.main import main
from normlab.judge import explain
from normlab.runs import Run
from normlab.runs.folder import write_json
from normlab.sweeps.trials import plan_trials
from normlab.trainer.launch import launch
from normlab.trainer.step import Stepper
from support import QUICK, configure

SETTINGS = [
    *QUICK,
    "recipe=classic",
    "depth=1",
    "steps=40",
    "threads=1",
    "checkpoint.every=10",
    "checkpoint.keep=9",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return launch(configure(*SETTINGS, "lr=1e-2", "adam_eps=1", f"out={tmp_path_factory.mktemp('eps')}")).path


@pytest.fixture
def run(original, tmp_path):
    return Run(shutil.copytree(original, tmp_path / "runs" / original.name))


def contents(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_trial_is_the_printed_command_and_lies_beside_the_untouched_run(run, original, capsys):
    before = contents(run)
    assert main(["explain", str(run.path), "--try", "jobs=1"]) == 0
    printed = capsys.readouterr().out
    [trial] = [one for one in load_runs(run.path.parent) if one.name != run.name]
    loss, gain = trial.summary["val_loss"], run.summary["val_loss"] - trial.summary["val_loss"]
    assert re.search(
        rf"^1 +adam_eps=1e-08 +a new run +\w+ +{loss:.3f} +-{gain:.3f}\n2 +none", printed, re.MULTILINE
    )
    assert contents(run) == before
    assert list(original.parent.iterdir()) == [original]
    for command in (explain(run).suggestions[0].command, printed.splitlines()[-1]):
        again = launch(configure(*shlex.split(command)[2:], f"out={run.path.parent}"))
        assert (again.path, again.trained) == (trial.path, False)


def test_trouble_after_a_checkpoint_is_tried_in_branches(tmp_path, monkeypatch, capsys):
    step_as_usual = Stepper.__call__

    def ruined(self, step, batch):
        if step == 33:
            self.model.head.weight.data *= 30
        return step_as_usual(self, step, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", ruined)
        run = Run(launch(configure(*SETTINGS, "lr=1e-2", f"out={tmp_path}")).path)
    starts = {
        next(iter(one.suggestion.changes)): one.config.resume_step
        for one in plan_trials(run, explain(run), {})
    }
    assert starts == {"lr": 30, "z_loss": 30, "skip_batches": 20}

    assert main(["explain", str(run.path), "--try", "jobs=1"]) == 0
    rows = re.findall(
        r"^\d +(\S+) +(a branch from step \d+|the original) .* (\d+\.\d+) ",
        capsys.readouterr().out,
        re.MULTILINE,
    )
    ranked = sorted(load_runs(tmp_path), key=lambda one: one.summary["val_loss"])
    assert [row[2] for row in rows] == [f"{one.summary['val_loss']:.3f}" for one in ranked]
    assert rows[-1][:2] == ("none", "the original")
    assert {one.summary["parent"]["step"] for one in ranked[:-1]} == {20, 30}


def test_stored_overrides_are_text_and_choose_no_place(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RATE", "0.5")
    stored = [
        "lr=${oc.env:RATE}",
        "seed=$(touch x)",
        f"out={tmp_path / 'theirs'}",
        "hydra/launcher=slurm",
        "logger=all",
    ]
    write_json(run.path / "summary.json", run.summary | {"overrides": stored})
    [trial] = plan_trials(run := Run(run.path), explain(run), {})
    differing = {key: value for key, value in trial.config.flat().items() if run.config[key] != value}
    assert differing == {"adam_eps": 1e-8, "out": str(run.path.parent)}


def test_an_interpolation_in_the_settings_is_refused(run, capsys):
    settings = run.path / "config.yaml"
    settings.write_text(settings.read_text().replace("\nseed: 0", "\nseed: ${oc.env:HOME}"))
    assert main(["explain", str(run.path), "--try"]) == 2
    said = capsys.readouterr()
    assert "config.yaml holds seed" in said.err and "oc.env" not in said.out


@pytest.mark.parametrize(
    ("setting", "complaint"), [("lr=1", "would change what is trained"), ("jobs=0", "jobs=0")]
)
def test_settings_that_a_trial_cannot_take(run, setting, complaint, capsys):
    assert main(["explain", str(run.path), "--try", setting]) == 2
    assert complaint in capsys.readouterr().err
    assert list(run.path.parent.iterdir()) == [run.path]


def test_another_text_is_refused(run, capsys):
    write_json(run.path / "summary.json", run.summary | {"data_hash": "of another text"})
    assert main(["explain", str(run.path), "--try"]) == 2
    assert "The text is not the one" in capsys.readouterr().err


def test_a_probe_run_and_a_log_say_why_they_cannot_be_tried(tmp_path, capsys):
    write_run(tmp_path / "own", curve(FLOOR), source="probe")
    log = tmp_path / "log.csv"
    log.write_text("step,loss\n" + "".join(f"{step},3\n" for step in range(1, 20)))
    for path, origin in ((tmp_path / "own", "recorded by normlab.Probe"), (log, "another tool's log")):
        assert main(["explain", str(path), "--try"]) == 2
        assert origin in capsys.readouterr().err
