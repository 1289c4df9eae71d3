"""Runs that release 0.1 made open, compare, resume and branch.

Their absolute paths were made relative; nothing else in them has been touched. Never remake them.
"""

import shutil
from pathlib import Path

import pytest

import normlab
from normlab import Run, load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.runs import identity
from stored_runs import TYPED, assert_same_history, files, train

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


def test_they_all_open_and_compare(capsys):
    runs = load_runs("runs")
    assert len(runs) == 5
    for run in runs:
        assert run.metrics.step.tolist() == list(range(1, run.summary["steps_done"] + 1))
    assert normlab.load_model(FINISHED).config.depth == 2
    assert Run(INTERRUPTED).summary["labels"]["placement"] == "DeepNorm"
    assert main(["compare", "runs"]) == main(["explain", str(FINISHED)]) == 0
    assert "Skipped" not in capsys.readouterr().err


def test_a_command_leaves_an_old_run_alone_and_gives_its_curve():
    before = files(FINISHED)
    [new] = train(*SETTINGS, "lr=5e-5")
    assert files(FINISHED) == before
    assert_same_history(new, Run(FINISHED))


def test_an_interrupted_run_goes_on_in_its_folder_as_the_release_would_have():
    for _ in range(2):
        assert train(f"resume={INTERRUPTED}") == []
    run = Run(INTERRUPTED)
    assert run.summary["status"] == "finished"
    assert_same_history(run, Run(HERE / "release-0.1" / "unbroken"))


def test_a_branch_can_be_made_again():
    [again] = train(f"resume={FINISHED}", "resume_step=4", "lr=1e-2")
    assert again.summary["parent"] == {"run": FINISHED.name, "step": 4}
    assert_same_history(again, Run(BRANCH))


def test_old_and_new_seeds_pool_when_asked():
    [new] = train(*SETTINGS, "lr=5e-5", "seed=2")
    assert new.name.startswith("pre-layernorm-d2-lr5e-5-s2-")
    runs = load_runs(*Path("runs").glob("*-lr5e*"))
    assert "--pool-code" in compare(runs).warnings[0]
    assert [group.loss.n for group in compare(runs, pool_code=True).groups] == [3]


def test_other_thresholds_judge_an_old_run_again():
    history = files(FINISHED / "history")
    for least, outcome in ((5, "stalled"), (100, "undecided")):
        assert train(f"resume={FINISHED}", f"judge.min_steps={least}") == []
        assert Run(FINISHED).summary["outcome"] == outcome
    assert files(FINISHED / "history") == history


def test_a_raised_numerics_version_trains_anew(monkeypatch):
    assert len(train(*SETTINGS)) == 1
    monkeypatch.setattr(identity, "NUMERICS", identity.NUMERICS + 1)
    assert len(train(*SETTINGS)) == 1
