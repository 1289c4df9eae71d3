"""Runs that commit 8dc70fa made, on text.txt, keep their recorded settings whatever today's defaults are.

Their absolute paths were made relative and later checkpoints were left out; nothing else has been touched.
Never remake them.
"""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

import normlab
from normlab import Run, load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.config.keys import deciding_settings
from normlab.runs.folder import write_json
from stored_runs import TYPED, assert_same_history, files, train
from support import ROOT

HERE = Path(__file__).parent
STORED = HERE / "8dc70fa"
# What was typed: the run's folder, and what the changelog says to add besides the recipe.
FINISHED = {
    "seed=0": ("pre-layernorm-d2-lr0.001-s0-597f4d10", ""),
    "recipe=modern": ("pre-layernorm-objective_clm-modern-d2-lr0.02-s0-2fbc937d", ""),
    "placement=ngpt": ("ngpt-none-d2-lr0.001-s0-55334b9a", "placement.logit_scale=1"),
    "placement=olmo2": ("olmo2-rmsnorm-d2-lr0.001-s0-9011fd2c", "init_std=0.02 embedding_std=0.02"),
    "init=t_fixup": ("pre-layernorm-d2-lr0.001-s0-f18f6376", "norm=layernorm"),
    "independent_decay=true": ("pre-layernorm-d2-lr0.001-s0-0cb0cc28", "weight_decay=0.01"),
}
INTERRUPTED = "deep-layernorm-d2-lr0.01-s0-a80d5310"
LONGER_BRANCH = "pre-layernorm-d2-lr0.001-s0-from4-cc248d03"
OWN_METHOD = "pre-meanabs-d2-lr0.001-s0-ad03b9b8"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(STORED / "runs", tmp_path / "runs")
    shutil.copytree(ROOT / "examples" / "own_method", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "text.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def settings_in(folder):
    return deciding_settings(yaml.safe_load((folder / "config.yaml").read_text()))


def test_they_all_open_and_compare(capsys):
    runs = load_runs("runs")
    assert len(runs) == len(FINISHED) + 3
    for run in runs:
        assert deciding_settings(run.config) == settings_in(run.path)
        assert run.metrics.step.tolist() == list(range(1, run.summary["steps_done"] + 1))
        assert run.metrics.val_loss.iloc[-1] == run.summary["val_loss"]
        assert normlab.load_model(run.path).config.depth == 2
        assert main(["explain", str(run.path)]) == 0
    assert len(compare(runs).groups) == len(runs)
    assert main(["compare", "runs"]) == main(["report", "runs"]) == 0
    assert "Skipped" not in capsys.readouterr().err


@pytest.mark.parametrize("name", [*(name for name, _ in FINISHED.values()), LONGER_BRANCH, OWN_METHOD])
def test_a_run_that_was_killed_after_its_checkpoint_resumes_to_the_same_end(name):
    run = Run(Path("runs", name))
    write_json(run.path / "summary.json", run.summary | {"status": "running"})
    for step in run.checkpoints.keys() - {min(run.checkpoints)}:
        run.checkpoints[step].unlink()
    assert train(f"resume={run.path}") == []
    resumed, stored = Run(run.path), Run(STORED / "runs" / name)
    assert (resumed.summary["status"], max(resumed.checkpoints)) == ("finished", stored.last_step)
    assert settings_in(run.path) == settings_in(stored.path)
    assert_same_history(resumed, stored)


@pytest.mark.parametrize(
    "command", [[f"resume=runs/{INTERRUPTED}"], [*TYPED, "recipe=classic", "placement=deep", "lr=1e-2"]]
)
def test_the_interrupted_run_goes_on_in_its_folder(command):
    assert train(*command) == []
    assert_same_history(Run(Path("runs", INTERRUPTED)), Run(STORED / "unbroken"))


@pytest.mark.parametrize("typed", FINISHED)
def test_with_the_changelogs_settings_the_command_finds_its_run_and_gives_its_curve(typed):
    name, added = FINISHED[typed]
    assert not added or f"| `{typed}` | `{added}" in (ROOT / "CHANGELOG.md").read_text()
    command = [*TYPED, "recipe=classic", typed, *added.split()]
    before = files(Path("runs", name))
    assert train(*command) == [] and files(Path("runs", name)) == before
    shutil.rmtree(Path("runs", name))
    [again] = train(*command)
    assert settings_in(again.path) == settings_in(STORED / "runs" / name)
    assert_same_history(again, Run(STORED / "runs" / name))


@pytest.mark.parametrize("typed", [typed for typed in FINISHED if typed != "recipe=modern"])
def test_without_them_it_is_never_handed_the_old_run(typed):
    name, added = FINISHED[typed]
    for recipe in ([], *[["recipe=classic"]] * bool(added)):
        [new] = train(*TYPED, typed, *recipe)
        assert new.summary["val_loss"] != Run(Path("runs", name)).summary["val_loss"]


def test_old_and_new_seeds_pool_only_under_the_old_recipe():
    old = Run(Path("runs", FINISHED["seed=0"][0]))
    [classic], [default] = train(*TYPED, "seed=1", "recipe=classic"), train(*TYPED, "seed=1")
    assert [group.loss.n for group in compare([old, classic]).groups] == [2]
    assert [group.loss.n for group in compare([old, default]).groups] == [1, 1]


def test_a_branch_whose_rate_jumped_is_not_handed_to_its_command():
    [new] = train(f"resume=runs/{FINISHED['seed=0'][0]}", "resume_step=4", "steps=12")
    ours, theirs = (run.series("lr")[1] for run in (new, Run(Path("runs", LONGER_BRANCH))))
    assert ours[4] < theirs[4]


def test_a_run_with_no_record_of_what_its_method_loaded_is_trained_again():
    [new] = train(*TYPED, "recipe=classic", "norm=meanabs")
    assert_same_history(new, Run(Path("runs", OWN_METHOD)))


def test_a_modern_run_is_labelled_as_a_new_one_is():
    old, [new] = Run(Path("runs", FINISHED["recipe=modern"][0])), train(*TYPED, "recipe=modern", "seed=1")
    assert (
        old.summary["labels"] == new.summary["labels"]
        and "scaled branches" in old.summary["labels"]["placement"]
    )


def test_a_setting_without_effect_makes_no_branch_when_its_default_has_moved():
    run = Run(Path("runs", FINISHED["recipe=modern"][0]))
    text = (run.path / "config.yaml").read_text()
    assert "init_std: 0.02" in text
    (run.path / "config.yaml").write_text(text.replace("init_std: 0.02", "init_std: 0.03"))
    assert train(f"resume={run.path}") == []


def test_a_branch_that_turns_independent_decay_on_gets_its_decay():
    [new] = train(f"resume=runs/{FINISHED['seed=0'][0]}", "resume_step=4", "independent_decay=true")
    assert new.config["weight_decay"] == 1e-4
