"""Run folders that were cut, zeroed, pruned, littered or linked, or that someone else made."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import normlab
from normlab.cli.main import main
from normlab.errors import Damaged
from normlab.runs import Run, survey
from normlab.runs.folder import write_json
from normlab.runs.table import Table
from normlab.trainer import checkpoints
from normlab.trainer.step import Stepper
from processes import assert_identical, only_run, train
from support import QUICK, ROOT

SETTINGS = [*QUICK, "depth=1", "steps=12", "eval.every=4", "checkpoint.every=4", "threads=1", "out=runs"]
BRANCH = ["resume_step=8", "lr=5e-4"]
RELEASED = ROOT / "tests" / "stored" / "release-0.1" / "runs"


def command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A finished run, the same run as a kill in step 12 leaves it, and a branch from step 8."""
    home, usual = tmp_path_factory.mktemp("originals"), Stepper.__call__

    def copying(self, step, batch):
        if step == 12:
            shutil.copytree("runs", "killed")
        return usual(self, step, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(Stepper, "__call__", copying)
            assert command("train", *SETTINGS) == 0
        assert command("train", f"resume={only_run(home / 'runs').path}", *BRANCH, "out=branch") == 0
    return {
        name: only_run(home / folder)
        for name, folder in zip(NAMES, ("runs", "killed", "branch"), strict=True)
    }


NAMES = ("finished", "killed", "branch")


@pytest.fixture
def copy_of(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(originals[name].path, Path("runs", originals[name].name))


def cut(path, size):
    os.truncate(path, path.stat().st_size - size)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def damage(folder, outside, draw):
    """One random damage. Returns it in words."""
    path = draw.choice(sorted(p for p in folder.rglob("*") if p.is_file() and p.stat().st_size))
    content, target = path.read_bytes(), outside / f"file-{draw.random()}"
    kind = draw.choice(
        ["cut", "zeroed", "padded", "missing", "stray", "linked", "hard link", "trap", "folder"]
    )
    if path.is_symlink() or path.stat().st_nlink > 1 or path.parent.is_symlink():
        return "nothing"
    at = draw.randrange(len(content))
    if kind == "cut":
        path.write_bytes(content[: draw.choice([at, content.rfind(b"\n", 0, at) + 1])])
    elif kind == "zeroed":
        # A power loss zeroes whole blocks, so in what was never synced the zeros reach the next record.
        end = min(len(content), at + draw.choice([100, 4096]))
        path.write_bytes(
            content[:at] + bytes(end - at) + content[end:] + bytes(100 * (path.suffix == ".table"))
        )
    elif kind == "padded":
        path.write_bytes(content + bytes(draw.choice([1, 100, 4096])))
    elif kind == "missing":
        shutil.rmtree(path.parent) if path.parent != folder and draw.random() < 0.3 else path.unlink()
    elif kind == "stray":
        name = draw.choice(["._{}{}", "{} 2{}", "{} (conflicted copy){}", "{}{}.partial", "{}{}~"])
        path.with_name(name.format(path.stem, path.suffix)).write_bytes(draw.choice([content, b"\0\5\26\7"]))
    elif kind in ("linked", "hard link"):
        path.rename(target)
        path.symlink_to(target) if kind == "linked" else path.hardlink_to(target)
    elif kind == "trap":
        target.write_text("precious")
        names = [
            ".lock",
            "traceback.txt",
            "summary.json.partial",
            "config.yaml.partial",
            path.name + ".partial",
        ]
        for trap in (*(folder / name for name in names), path.with_name("step-0000012.pt.partial")):
            trap.unlink(missing_ok=True)
            trap.symlink_to(target)
    elif path.parent != folder:
        path.parent.rename(target)
        path.parent.symlink_to(target)
    return f"{kind} {path.relative_to(folder)} at {at}"


def loads(path):
    try:
        return bool(checkpoints.load(path))
    except Damaged:
        return False


@pytest.mark.parametrize(
    "seed", [*range(36), *(pytest.param(n, marks=pytest.mark.slow) for n in range(36, 120))]
)
def test_every_command_gives_the_intact_result_or_names_the_damage(
    seed, originals, copy_of, tmp_path, capsys
):
    draw, outside = random.Random(seed), tmp_path / "outside"
    state = draw.choice(["finished", "killed"])
    folder, finished = copy_of(state), originals["finished"]
    outside.mkdir()
    done = [damage(folder, outside, draw) for _ in range(draw.randint(1, 3))]
    before, sound = (
        files(outside),
        [path for path in folder.glob("checkpoints/step-???????.pt") if loads(path)],
    )
    print(state, done)

    def succeeds(*arguments):
        code, said = command(*arguments), capsys.readouterr()
        assert code in (0, 2), done
        if code:
            causes = ("is damaged: ", "is a link to")
            assert any(cause in said.err for cause in causes), (done, said.err)
            assert "fresh=true" in said.err, (done, said.err)
        return code == 0

    runs, notes = survey("runs")
    assert len(runs) + len(notes) == 1, done
    for run in runs:
        assert run.last_step == 12 if state == "finished" else 8 <= run.last_step <= 11, done
        assert run.config == finished.config, done
        assert {table.path.name for table in run.tables} == {t.path.name for t in originals[state].tables}, (
            done
        )
        for table in run.tables:
            [whole] = [other.read() for other in finished.tables if other.path.name == table.path.name]
            assert whole.tobytes().startswith(table.read().tobytes()), done
    assert succeeds("explain", folder) == succeeds("compare", "runs") == bool(runs)

    if succeeds("train", f"resume={folder}", *BRANCH, "out=branch"):
        assert_identical(only_run(tmp_path / "branch"), originals["branch"])
    going_on = draw.choice([SETTINGS, [f"resume={folder}"]])
    went_on = succeeds("train", *going_on)
    assert all(loads(path) for path in sound), done
    if not went_on:
        assert succeeds("train", *SETTINGS, "fresh=true")
    run = only_run(tmp_path / "runs")
    assert run.metrics.equals(finished.metrics) and run.layers.equals(finished.layers), done
    assert run.summary["val_loss"] == finished.summary["val_loss"]
    assert files(outside) == before, done


@pytest.mark.parametrize("table", ["steps", "layers", "val_loss"])
def test_zeros_after_a_power_loss_cost_no_checkpoint(table, originals, copy_of, capsys):
    folder = copy_of("killed")
    cut(folder / "history" / f"{table}.table", -100)
    assert command("train", *SETTINGS) == 0
    assert "Resuming after step 8." in capsys.readouterr().out
    assert_identical(Run(folder), originals["finished"])


@pytest.mark.parametrize("layers", [None, 1, 48])
@pytest.mark.parametrize("padding", [0, 3])
def test_zeros_from_any_sector_to_the_end_are_never_read_as_values(layers, padding, tmp_path):
    table = Table.create(tmp_path / "layers.table", list("abcdefg"), layers)
    table.append(range(1, 13), np.random.default_rng(0).uniform(1, 2, (12, *table.record["values"].shape)))
    content, whole = table.path.read_bytes(), table.read()
    for at in range(512, len(content), 512):
        table.path.write_bytes(content[:at].ljust(len(content) + padding, b"\0"))
        intact = (at - table.offset) // table.record.itemsize
        assert table.in_order(table.offset).read().tobytes() == whole[:intact].tobytes(), at


def test_a_last_value_of_zero_is_kept(tmp_path):
    table = Table.create(tmp_path / "layers.table", ["a", "b"], 48)
    table.append([1], [[[1.0, 0.0]] * 48])
    assert table.in_order(table.offset).last_step == 1
    table.append([2], np.zeros((1, 48, 2)))
    assert table.in_order(table.size_through(2)).last_step == table.in_order().last_step == 2


def test_a_short_history_is_named_and_no_branch_has_a_gap(copy_of, capsys):
    folder = copy_of("finished")
    [steps] = [table for table in Run(folder).tables if "loss" in table.columns]
    steps.cut_after(6)
    for arguments in (["train", *SETTINGS], ["train", f"resume={folder}", "steps=14"], ["explain", folder]):
        assert command(*arguments) == 2
        said = capsys.readouterr().err
        assert "history/steps.table is cut short after step 6" in said and "fresh=true" in said
    assert list(Path("runs").iterdir()) == [folder]
    # What lies before the damage is still of use.
    assert command("train", f"resume={folder}", "resume_step=4", "lr=1e-4") == 0
    assert normlab.load_model(folder).config.depth == 1


def test_a_history_that_reaches_no_checkpoint_leaves_them_all(copy_of, capsys):
    folder = copy_of("killed")
    shutil.rmtree(folder / "history")
    before = files(folder / "checkpoints")
    assert command("train", *SETTINGS) == 2
    assert "history/ is missing" in capsys.readouterr().err
    assert files(folder / "checkpoints") == before


def test_a_run_that_has_lost_its_summary_goes_on_from_its_checkpoint(originals, copy_of, capsys):
    folder = copy_of("finished")
    (folder / "summary.json").unlink()
    assert command("train", *SETTINGS) == 0
    assert "Resuming after step 12." in capsys.readouterr().out
    assert_identical(Run(folder), originals["finished"])


def test_a_config_cut_at_any_byte_never_takes_defaults(originals, copy_of):
    released = shutil.copytree(RELEASED / "pre-layernorm-d2-lr5e05-s0-af103c66", "released")
    for folder in (copy_of("finished"), Path(released)):
        text = (folder / "config.yaml").read_bytes()
        for size in (*range(0, len(text) - 30, 37), *range(len(text) - 30, len(text) - 1)):
            (folder / "config.yaml").write_bytes(text[:size])
            with pytest.raises(Damaged, match=r"config\.yaml"):
                Run(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda history: cut(history / "steps.table", 150), "steps.table lacks step 6"),
        (lambda history: cut(history / "layers.table", 1), "layers.table lacks step 8"),
        (lambda history: (history / "val_loss.table").unlink(), "val_loss.table is missing"),
        (lambda history: cut(history / "steps.table", -100), None),
        (lambda history: cut(history / "layers.table", -1000), None),
        (lambda history: (history / "._steps.table").write_bytes(b"\0\5\26\7"), None),
        (lambda history: shutil.copy(history / "steps.table", history / "steps 2.table"), None),
    ],
)
def test_a_folder_of_the_first_release_is_held_against_its_settings(change, cause, tmp_path):
    whole = Run(RELEASED / "pre-layernorm-d2-lr5e05-s0-af103c66")
    change(shutil.copytree(whole.path, tmp_path / "run") / "history")
    runs, notes = survey(tmp_path)
    if cause:
        assert not runs and cause in notes[0]
    else:
        assert runs[0].metrics.equals(whole.metrics) and runs[0].layers.equals(whole.layers)


@pytest.mark.parametrize(
    ("remove", "cause"),
    [
        (shutil.rmtree, "was removed during the run"),
        (lambda folder: shutil.rmtree(folder / "history"), "fresh=true"),
        (lambda folder: cut(folder / "history" / "steps.table", 8), "something else has changed"),
    ],
)
def test_a_folder_that_changes_under_its_run_is_named(remove, cause, originals, copy_of, monkeypatch, capsys):
    usual = Stepper.__call__

    def removing(self, step, batch):
        if step == 6:
            remove(Path("runs", originals["finished"].name))
        return usual(self, step, batch)

    monkeypatch.setattr(Stepper, "__call__", removing)
    assert command("train", *SETTINGS) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("lost", ["history/layers.table", "summary.json", "config.yaml"])
def test_a_sweep_names_a_damaged_run_and_shows_the_others(lost, copy_of, capsys):
    folder = copy_of("finished")
    os.truncate(folder / lost, 20)
    assert command("train", "-m", *SETTINGS, "seed=0,1", "jobs=1") == 1
    table, _, failures = capsys.readouterr().out.partition("1 run failed:")
    assert "Final validation loss" in table and list(Path("runs").glob("sweep-*.html"))
    assert f"{folder} is damaged: {lost}" in " ".join(failures.split())


def test_a_failed_write_in_a_sweep_says_why(tmp_path):
    code, output = train("-m", *SETTINGS, "seed=0,1", "jobs=1", f"out={tmp_path}", file_size=40_000)
    assert (code, "Traceback" in output) == (1, False), output
    [first] = [line for line in output.splitlines() if line.startswith("[1/2]")]
    assert "Cannot write" in first and "Free some space" in output.partition("run failed:")[2]


def edit_config(folder, **changes):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | changes, sort_keys=False))


@pytest.mark.parametrize("key", ["lr", "norm.eps", "data.max_tokens"])
def test_a_folder_cannot_read_the_environment(key, copy_of, monkeypatch, capsys):
    monkeypatch.setenv("PRIVATE", "0.0123")
    edit_config(folder := copy_of("killed"), **{key: "${oc.env:PRIVATE}"})
    assert command("train", f"resume={folder}") == 2
    said = capsys.readouterr()
    assert "not a plain value" in said.err and "0.0123" not in said.out + said.err
    with pytest.raises(Damaged):
        normlab.load_model(folder)


def test_a_manifest_cannot_name_a_file_outside_the_folder(originals, copy_of):
    folder = copy_of("killed")
    shutil.copy(folder / "history" / "steps.table", "mine.table")
    summary, before = json.loads((folder / "summary.json").read_text()), Path("mine.table").read_bytes()
    summary["history"]["../../../mine"] = summary["history"]["steps"]
    write_json(folder / "summary.json", summary)
    assert len(Run(folder).tables) == len(originals["killed"].tables)
    assert command("train", f"resume={folder}") == 0
    assert Path("mine.table").read_bytes() == before


@pytest.mark.parametrize("state", ["killed", "finished"])
def test_a_folder_does_not_choose_where_wandb_logs(state, copy_of, monkeypatch, capsys):
    import wandb

    started, usual = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **options: started.append(options) or usual(**options))
    edit_config(
        folder := copy_of(state), logger="wandb", **{"wandb.entity": "them", "wandb.project": "theirs"}
    )
    Path("precious").write_text("mine")
    (folder / ".wandb-id").symlink_to(Path("precious").absolute())
    (folder / ".wandb-complete").symlink_to(Path("absent").absolute())
    assert command("train", f"resume={folder}") == 0
    assert [(options["entity"], options["project"]) for options in started] == [(None, "normlab")]
    assert started[0]["id"] != "mine" == Path("precious").read_text() and not Path("absent").exists()
    if state == "killed":
        assert "add wandb.project=theirs wandb.entity=them" in " ".join(capsys.readouterr().out.split())


def test_a_branch_goes_on_after_the_rows_that_were_seen(copy_of, monkeypatch):
    seen, usual = {}, Stepper.__call__

    def watching(self, step, batch):
        seen[step] = batch.inputs
        return usual(self, step, batch)

    def rows_of(*settings):
        seen.clear()
        before = set(Path("runs").glob("*"))
        assert command("train", *settings) == 0
        return np.concatenate(list(seen.values())), set(Path("runs").glob("*")) - before

    monkeypatch.setattr(Stepper, "__call__", watching)
    causal = [*SETTINGS, "objective=clm", "probe.every=0"]
    order, _ = rows_of(*causal, "batch_size=32", "steps=3")
    first, [parent] = rows_of(*causal, "batch_size=8", "steps=4")
    second, [child] = rows_of(f"resume={parent}", "batch_size=2", "steps=12")
    third, _ = rows_of(f"resume={child}", "batch_size=16", "steps=15")
    np.testing.assert_array_equal(np.concatenate([first, second, third]), order)

    write_json(
        child / "summary.json", json.loads((child / "summary.json").read_text()) | {"status": "running"}
    )
    Run(child).checkpoints[12].unlink()
    np.testing.assert_array_equal(rows_of(f"resume={child}")[0], second[8:])
