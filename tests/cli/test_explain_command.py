import pytest

from histories import FLOOR, curve, starved, write_run
from normlab.cli.main import main


@pytest.fixture
def folder(tmp_path):
    write_run(
        tmp_path / "dead", curve(FLOOR - 0.05), layers={"grad_norm": starved(20)}, overrides=["depth=6"]
    )
    return tmp_path


def test_run_or_the_folder_that_holds_only_it(folder, capsys):
    assert main(["explain", str(folder / "dead")]) == 0
    printed = capsys.readouterr().out
    assert "Stalled, because" in printed and "step 20, layers 0-2: vanishing" in printed
    assert main(["explain", str(folder)]) == 0
    assert capsys.readouterr().out == printed


def test_other_thresholds(folder, capsys):
    assert main(["explain", str(folder), "judge.margin=0.01", "judge.vanishing=1e9"]) == 0
    printed = capsys.readouterr().out
    assert "Learned," in printed and "vanishing" not in printed


@pytest.mark.parametrize(
    ("argument", "word"),
    [("judge.margn=1", "judge.margin"), ("judge.margin=nan", "finite"), ("lr=1", "Thresholds")],
)
def test_bad_threshold(folder, capsys, argument, word):
    assert main(["explain", str(folder), argument]) == 2
    assert word in capsys.readouterr().err


def test_several_runs_are_listed(folder, capsys):
    write_run(folder / "fine", curve(2.5))
    assert main(["explain", str(folder)]) == 2
    assert "fine  (learned)" in capsys.readouterr().err


def test_damaged_or_missing_run(folder, capsys):
    (folder / "dead" / "summary.json").write_text("[]")
    assert main(["explain", str(folder / "dead")]) == main(["explain", str(folder / "typo")]) == 2
    assert "format version" in capsys.readouterr().err


def test_a_glob_that_matches_several_runs_lists_them(tmp_path, capsys):
    folders = [tmp_path / name for name in ("first", "second")]
    for path in folders:
        write_run(path, curve(FLOOR - 0.05))
    assert main(["explain", *map(str, folders)]) == 2
    assert "\n  ".join(["Name one of these:", *map(str, folders)]) in capsys.readouterr().err
