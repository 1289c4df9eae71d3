import errno
import fcntl
import json
import math
import os
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import normlab
from normlab.errors import RunError
from normlab.runs import Run, RunWriter, survey


def write(path, steps=5, status="finished"):
    with RunWriter(path) as writer:
        writer.begin({"depth": 3, "lr": 1e-5, "out": "数据 no"})
        every = np.arange(1, steps + 1)
        writer.append("steps", ["loss", "grad_norm"], every, np.stack([1 / every, every], axis=1))
        writer.append("layers", ["grad_norm"], every, np.arange(steps * 3).reshape(steps, 3, 1))
        writer.append("val_loss", ["val_loss"], [steps], [[0.25]])
        writer.update(status=status, val_loss=math.nan)
    return path


def test_what_was_written_is_read_back(tmp_path):
    [run] = normlab.load_runs(write(tmp_path / "deep" / "run").parents[1])
    assert run.config == {"depth": 3, "lr": 1e-5, "out": "数据 no"}
    assert run.metrics.step.tolist() == [1, 2, 3, 4, 5]
    assert run.metrics.val_loss.isna().tolist() == [True] * 4 + [False]
    assert run.layers.query("step == 2").set_index("layer").grad_norm.to_dict() == {0: 3, 1: 4, 2: 5}
    assert run.grid("grad_norm", after=3)[0].tolist() == [4, 5]


def test_the_summary_is_strict_json(tmp_path):
    text = (write(tmp_path / "run") / "summary.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["val_loss"] is None


@settings(max_examples=25, derandomize=True, deadline=None)
@given(lost=st.integers(0, 5 * 24), back_to=st.integers(0, 5))
def test_a_torn_table_opens_and_can_be_continued(tmp_path_factory, lost, back_to):
    path = write(tmp_path_factory.mktemp("run"), status="running")
    table = path / "history" / "steps.table"
    table.write_bytes(table.read_bytes()[: table.stat().st_size - lost])
    whole = (5 * 24 - lost) // 24
    run = Run(path)
    assert (run.summary["status"], run.summary["steps_done"]) == ("interrupted", whole)

    kept = min(whole, back_to)
    with RunWriter(path) as writer:
        writer.begin(run.config, kept)
        writer.append("steps", ["loss", "grad_norm"], [kept + 1], [[7, 7]])
        assert Run(path).summary["status"] == "running"
    assert Run(path).series("grad_norm")[1].tolist() == [*range(1, kept + 1), 7]


def test_a_column_that_is_new_to_a_table_is_recorded_from_then_on(tmp_path):
    path = write(tmp_path / "run")
    with RunWriter(path) as writer:
        writer.begin({}, 5)
        vouched_for = writer.sync()
        writer.append("steps", ["new", "loss"], [6, 7], [[9, 8], [0, 0]])
        writer.append("layers", ["grad_norm", "newer"], [6], [[[1, 2], [3, 4], [5, 6]]])
        writer.sync()
    with RunWriter(path) as writer:
        writer.begin({}, 7)
        writer.append("steps", ["loss", "newest", "new"], [7], [[3, 2, 1]])
        writer.sync()
    run = Run(path)
    rows = run.metrics.set_index("step")[["loss", "grad_norm", "new", "newest"]].loc[5:]
    np.testing.assert_equal(
        rows.to_numpy(), [[0.2, 5, np.nan, np.nan], [8, np.nan, 9, np.nan], [3, np.nan, 1, 2]]
    )
    assert [part.tolist() for part in run.grid("newer")] == [[6], [[2, 4, 6]]]
    # A checkpoint from before the new columns still finds its history.
    assert run.tables_through(5, vouched_for).keys() == vouched_for.keys()


def test_folders_that_are_not_runs_are_skipped_with_a_note(tmp_path):
    write(tmp_path / "good")
    for name, text in {"foreign": '{"accuracy": 1}', "torn": '{"form', "future": '{"format": 99}'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.json").write_text(text)
    (write(tmp_path / "garbled") / "history" / "steps.table").write_bytes(b"\xff\0")
    (tmp_path / "loop").symlink_to(tmp_path)
    runs, notes = survey(tmp_path, tmp_path / "good")
    assert [run.name for run in runs] == ["good"]
    assert len(notes) == 4 and any("upgrade normlab" in note for note in notes)
    with pytest.raises(RunError, match="not a folder"):
        normlab.load_runs(tmp_path / "absent")


def test_a_summary_of_the_users_own_hides_no_runs_below_it(tmp_path):
    write(tmp_path / "good")
    (tmp_path / "summary.json").write_text('{"best": 1}')
    runs, notes = survey(tmp_path)
    assert ([run.name for run in runs], len(notes)) == (["good"], 1)


@pytest.mark.parametrize("status", ["finished", "running"])
def test_a_table_that_cannot_be_opened_costs_only_its_run(tmp_path, status):
    write(tmp_path / "good")
    table = write(tmp_path / "bad", status=status) / "history" / "layers.table"
    table.unlink()
    table.symlink_to("nowhere")
    runs, (note,) = survey(tmp_path)
    assert [run.name for run in runs] == ["good"]
    assert "history/layers.table is missing" in note


@contextmanager
def bound_by_permissions(folder, monkeypatch):
    """Root ignores them. The paths above `folder` may be closed to others, so use relative ones."""
    folder.chmod(0o755)
    monkeypatch.chdir(folder)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_live_run_is_running_also_for_a_user_who_cannot_write_it(tmp_path, monkeypatch):
    with RunWriter(write(tmp_path, status="running")):
        for path in tmp_path.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o444)
        with bound_by_permissions(tmp_path, monkeypatch):
            assert Run(".").summary["status"] == "running"


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_the_message_says_how_to_free_a_run_killed_on_another_node(tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    lock = write(tmp_path, status="running") / ".lock"
    monkeypatch.setattr(fcntl, "flock", flock)
    lock.write_text("12345\nanother-node\n")
    with pytest.raises(RunError, match=f"delete {lock}"), RunWriter(tmp_path):
        pass
    lock.unlink()
    assert Run(tmp_path).summary["status"] == "interrupted"
    with RunWriter(tmp_path):
        assert Run(tmp_path).summary["status"] == "running"


def test_a_folder_that_cannot_be_listed_gets_a_note(tmp_path, monkeypatch):
    (tmp_path / "private").mkdir(0o000)
    with bound_by_permissions(tmp_path, monkeypatch):
        assert survey(".") == ([], ["./private cannot be read: Permission denied."])
    (tmp_path / "private").rmdir()
