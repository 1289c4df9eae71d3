"""Checkpoints, `resume=` and branches."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from normlab import load_runs
from normlab.cli.main import main
from normlab.runs import Run
from normlab.runs.folder import write_json
from processes import assert_identical, only_run, with_faults
from support import QUICK

SETTINGS = [*QUICK, "dropout=0.1", "steps=40", "eval.every=10", "checkpoint.every=10", "lr=2e-3"]


def train(*settings):
    return main(["train", *map(str, settings)])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert train(*SETTINGS, f"out={out}") == 0
    return only_run(out)


@pytest.fixture
def parent(finished, tmp_path):
    return Run(shutil.copytree(finished.path, tmp_path / "runs" / finished.name))


def as_if_killed(run, **changes):
    write_json(run.path / "summary.json", run.summary | {"status": "running"} | changes)


def branch_of(parent):
    [branch] = [run for run in load_runs(parent.path.parent) if run.name != parent.name]
    return branch


def contents(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_only_the_newest_checkpoints_are_kept_and_they_hold_no_code(finished):
    assert list(finished.checkpoints) == [20, 30, 40]
    assert torch.load(finished.checkpoints[30], weights_only=True)["step"] == 30


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    weights = torch.load(path)["model"].values()
    content[content.index(max(weights, key=torch.numel).numpy().tobytes()) + 5] ^= 1
    path.write_bytes(content)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


DAMAGES = {
    "none": lambda path: None,
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "one bit": flip_a_bit,
    "foreign": lambda path: torch.save({"weights": torch.ones(3)}, path),
    "code": lambda path: torch.save(torch.load(path) | {"extra": Touches()}, path),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(parent, finished, damage, capsys, monkeypatch):
    monkeypatch.chdir(parent.path)
    as_if_killed(parent)
    DAMAGES[damage](parent.checkpoints[40])
    assert train(*SETTINGS, f"out={parent.path.parent}") == 0
    assert f"Resuming after step {40 if damage == 'none' else 30}." in capsys.readouterr().out
    assert_identical(Run(parent.path), finished)
    assert not Path("touched").exists()


def test_a_checkpoint_ahead_of_the_history_is_not_used(parent, finished, capsys):
    as_if_killed(parent)
    for table in parent.tables:
        table.cut_after(33)
    assert train(f"resume={parent.path}") == 0
    assert "cannot resume from step 40" in capsys.readouterr().out
    assert_identical(only_run(parent.path.parent), finished)


@pytest.mark.parametrize("fault", ["open_nan", "hidden_nan", "huge"])
def test_a_poisoned_state_never_replaces_a_good_one(tmp_path, monkeypatch, fault):
    with_faults(tmp_path, monkeypatch)
    settings = ["norm=faulty", f"norm.fault={fault}", "checkpoint.every=1", "checkpoint.keep=1", "steps=24"]
    assert train(*SETTINGS, *settings, "out=runs") == 0
    run = only_run(tmp_path / "runs")
    for path in run.checkpoints.values():
        assert all(tensor.isfinite().all() for tensor in torch.load(path)["model"].values())
    if fault == "huge":
        # The weights from before the fault, the last whose next loss had not blown up, and at most one later state.
        (healthy, sound, *later), losses = run.checkpoints, run.series("loss")[1]
        assert healthy == 14 and losses[sound] < 2 * losses[0] < losses[sound + 1] and len(later) <= 1
    else:
        assert max(run.checkpoints) == 14


def test_resume_goes_on_in_place_whatever_the_code(parent, finished):
    as_if_killed(parent, code_hash="of yesterday")
    parent.checkpoints[40].unlink()
    moved = parent.path.rename(parent.path.with_name("my run, renamed (1)"))
    assert train(f"resume={moved}") == 0
    run = only_run(moved.parent)
    assert_identical(run, finished)
    assert any("code has changed" in note for note in run.summary["notes"])


def test_an_unchanged_branch_repeats_its_parent(parent):
    before = contents(parent)
    assert train(f"resume={parent.path}", "resume_step=20") == 0
    assert_identical(branch_of(parent), parent)
    assert contents(parent) == before


def test_a_branch_with_half_the_rate(parent, capsys):
    command = [f"resume={parent.path}", "resume_step=20", "lr=1e-3"]
    assert train(*command) == 0
    assert "lr=0.001, was 0.002" in capsys.readouterr().out
    branch = branch_of(parent)
    assert branch.summary["parent"] == {"run": parent.name, "step": 20}
    rates, losses = (branch.series(name)[1] / parent.series(name)[1] for name in ("lr", "loss"))
    assert rates.tolist() == [1] * 20 + [0.5] * 20
    # Step 21 is scored before its update.
    assert np.flatnonzero(losses != 1).tolist() == list(range(21, 40))

    # It goes on by the same command, although its parent has been pruned since.
    expected = Run(shutil.copytree(branch.path, parent.path.parents[1] / "expected"))
    as_if_killed(branch)
    branch.checkpoints[40].unlink()
    parent.checkpoints[20].unlink()
    assert train(*command) == 0
    assert_identical(branch_of(parent), expected)

    # Without any checkpoint it must not start from step 0 under a branch's name.
    as_if_killed(branch)
    shutil.rmtree(branch.path / "checkpoints")
    assert train(f"resume={branch.path}") == 2
    assert "no checkpoint left" in capsys.readouterr().err
    assert train(*command) == 0
    assert_identical(branch_of(parent), expected)


@pytest.mark.parametrize(("step", "replayed"), [(27, "steps 21 to 27"), (4, "steps 1 to 4")])
def test_a_branch_between_checkpoints_replays_its_parents_settings(parent, step, replayed, capsys):
    before = contents(parent)
    assert train(f"resume={parent.path}", f"resume_step={step}") == 0
    assert replayed in capsys.readouterr().out
    assert_identical(branch_of(parent), parent)
    shutil.rmtree(branch_of(parent).path)

    assert train(f"resume={parent.path}", f"resume_step={step}", "lr=1e-3") == 0
    differs = branch_of(parent).series("loss")[1] != parent.series("loss")[1]
    assert np.flatnonzero(differs).tolist() == list(range(step + 1, 40))
    assert contents(parent) == before


def test_a_replay_that_strays_from_the_record_is_refused(parent, capsys):
    settings = parent.path / "config.yaml"
    settings.write_text(settings.read_text().replace("\nlr: 0.002", "\nlr: 0.05"))
    assert train(f"resume={parent.path}", "resume_step=28") == 2
    assert "cannot be replayed to step 28" in capsys.readouterr().err
    assert list(parent.path.parent.iterdir()) == [parent.path]


def test_a_branch_is_not_replayed_through_steps_that_its_parent_took(parent, capsys):
    assert train(f"resume={parent.path}", "resume_step=30", "lr=1e-3") == 0
    assert train(f"resume={branch_of(parent).path}", "resume_step=25") == 2
    assert "Branch from its own parent" in capsys.readouterr().err


def test_skipped_batches_are_left_out_and_the_later_ones_move_up(parent, tmp_path):
    assert train(f"resume={parent.path}", "resume_step=24", "skip_batches=[30,25,26]") == 0
    branch = branch_of(parent)
    # A batch's floor depends on nothing but its targets.
    assert (
        branch.series("floor")[1][:37].tolist() == np.delete(parent.series("floor")[1], [24, 25, 29]).tolist()
    )
    assert train(*SETTINGS, "skip_batches=[25,26,30]", f"out={tmp_path / 'afresh'}") == 0
    assert_identical(only_run(tmp_path / "afresh"), branch)


def test_more_steps_extend_a_finished_run_in_a_branch(parent):
    assert train(f"resume={parent.path}", "steps=45") == 0
    branch = branch_of(parent)
    assert (branch.summary["parent"]["step"], branch.last_step) == (40, 45)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["resume_step=41", "steps=50"], "past the end"),
        (["resume_step=20", "skip_batches=[20,21]"], "already past that batch"),
        (["resume_step=20", "skip_batches=41"], "never reaches"),
        (["resume_step=20", "skip_batches=[0]"], "greater than or equal to 1"),
        (["resume_step=20", "skip_batches=21,22"], "write skip_batches=[21,22,...]"),
        (["lr=1e-4"], "no steps left"),
        (["resume_step=20", "depth=3"], "cannot change in a branch"),
        (["resume_step=20", "seed=1"], "cannot change in a branch"),
        (["resume_step=20", "init_std=0.1"], "cannot change in a branch"),
        (["resume_step=20", "wandb.group=g"], "has no effect"),
        (["fresh=true"], "Choose one"),
        (["out=elsewhere"], "has no effect"),
    ],
)
def test_a_branch_that_makes_no_sense_is_refused(parent, settings, complaint, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert train(f"resume={parent.path}", *settings) == 2
    assert complaint in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*/*")] == [parent.name]


def test_own_text_is_found_from_another_folder_and_checked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = tmp_path / "text.txt"
    text.write_text("\n\n".join(f"Paragraph {number} is about {number * number}." for number in range(400)))
    assert train(*SETTINGS, "steps=20", "data.path=text.txt", "out=runs") == 0
    run = only_run(tmp_path / "runs")
    monkeypatch.chdir(run.path)
    assert train("resume=.", "resume_step=10") == 0
    assert_identical(branch_of(run), run)
    text.write_text(text.read_text().replace("about", "on"))
    assert train("resume=.", "resume_step=10", "lr=1e-4") == 2
    assert "The text differs" in capsys.readouterr().err


def test_fresh_keeps_the_old_run_aside(parent, finished):
    assert train(*SETTINGS, f"out={parent.path.parent}", "fresh=true") == 0
    [aside] = (parent.path.parent / ".replaced").iterdir()
    assert_identical(Run(aside), finished)
    assert_identical(only_run(parent.path.parent), finished)
