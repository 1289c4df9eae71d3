"""Runs that release 0.1 made are found, resumed, branched and pooled by their commands with recipe=classic.

Their absolute paths were made relative; nothing else in them has been touched. Never remake them.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from normlab import Run, load_runs
from normlab.comparisons import compare
from normlab.runs import identity
from stored_runs import TYPED, assert_same_history, files, train
from support import ROOT

HERE = Path(__file__).parent
SETTINGS = [*TYPED, "recipe=classic"]
FINISHED = Path("runs/pre-layernorm-d2-lr5e05-s0-af103c66")
INTERRUPTED = Path("runs/deep-layernorm-d2-lr0.01-s0-bef86eca")
BRANCH = Path("runs/pre-layernorm-d2-lr0.01-s0-from4-c624cf42")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(HERE / "release-0.1" / "runs", tmp_path / "runs")
    shutil.copy(HERE / "text.txt", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", ["7a8f48679f2163e6", "c0d75f8028cb3bc9", "7488555ae0bf569f"])
def test_a_finished_run_is_found_whichever_python_made_it(code, capsys):
    summary = json.loads((FINISHED / "summary.json").read_text())
    (FINISHED / "summary.json").write_text(json.dumps(summary | {"code_hash": code}))
    before = files(FINISHED)
    assert train(*SETTINGS, "lr=5e-5") == []
    assert f"Run: {FINISHED}" in capsys.readouterr().out
    assert files(FINISHED) == before


def test_the_command_without_the_recipe_is_not_handed_the_old_run():
    [new] = train(*TYPED, "lr=5e-5")
    assert new.config["recipe"] != "classic"


def test_a_sweep_finds_its_runs(capsys):
    assert train("-m", *SETTINGS, "lr=5e-5", "seed=0,1") == []
    assert "Already finished: 2 of 2" in capsys.readouterr().out


def test_an_interrupted_run_goes_on_in_its_folder_as_the_release_would_have():
    for _ in range(2):
        assert train(*SETTINGS, "placement=deep", "lr=1e-2") == []
    run = Run(INTERRUPTED)
    assert run.summary["status"] == "finished"
    assert not [note for note in run.summary["notes"] if "code" in note]
    assert_same_history(run, Run(HERE / "release-0.1" / "unbroken"))


def test_a_branch_is_found_and_can_be_made_again():
    branching = [f"resume={FINISHED}", "resume_step=4", "lr=1e-2"]
    assert train(*branching) == []
    released = Run(shutil.move(BRANCH, "aside"))
    [again] = train(*branching)
    assert again.summary["parent"] == {"run": FINISHED.name, "step": 4}
    assert_same_history(again, released)


def test_old_and_new_seeds_pool():
    [new] = train(*SETTINGS, "lr=5e-5", "seed=2")
    assert new.name.startswith("pre-layernorm-d2-lr5e-5-s2-")
    comparison = compare(load_runs(*Path("runs").glob("*-lr5e*")))
    assert [group.loss.n for group in comparison.groups] == [3]
    assert (comparison.keys, comparison.warnings, comparison.notes) == ([], [], [])


def test_other_thresholds_judge_an_old_run_again():
    history = files(FINISHED / "history")
    assert train(*SETTINGS, "lr=5e-5", "judge.min_steps=5") == []
    assert Run(FINISHED).summary["outcome"] == "stalled"
    assert train(*SETTINGS, "lr=5e-5") == []
    assert Run(FINISHED).summary["outcome"] == "undecided"
    assert files(FINISHED / "history") == history


def test_a_raised_numerics_version_trains_anew(monkeypatch, capsys):
    monkeypatch.setattr(identity, "NUMERICS", identity.NUMERICS + 1)
    assert len(train(*SETTINGS, "lr=5e-5")) == 1
    assert "was trained by different code" in capsys.readouterr().out


def test_a_run_with_a_plugin_is_trained_again_with_a_note(monkeypatch, capsys):
    shutil.copytree(ROOT / "examples" / "own_method", ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    [new] = train(*SETTINGS, "norm=meanabs")
    assert (
        "s0-a064f70b has the same settings and text, but was trained by different code"
        in capsys.readouterr().out
    )
    assert_same_history(new, Run("runs/pre-meanabs-d2-lr0.001-s0-a064f70b"))
