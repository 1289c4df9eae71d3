"""No command replaces or removes a file that is not its own."""

import json
import shutil
from pathlib import Path

import pytest

from normlab.cli.main import main
from normlab.errors import NormlabError
from normlab.report.own_files import OwnFiles
from support import ROOT


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests" / "stored" / "format1", "runs/one")
    Path("paper").mkdir()


def contents(folder="paper"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def publish(**texts):
    def make(scratch):
        for name, text in texts.items():
            (scratch / name).write_text(text)
            yield scratch / name

    OwnFiles(Path("paper"), ".list", "--export").write(make, remove_stale=True)


@pytest.mark.parametrize(
    ("command", "theirs"),
    [
        (["report", "runs", "--export", "paper"], "paper/loss.pdf"),
        (["report", "runs", "-o", "paper/index.html"], "paper/index.html"),
        (["report", "runs", "--watch", "-o", "paper/index.html"], "paper/index.html"),
        (["report", "runs"], "runs/report.html"),
        (["scan", "-o", "paper/main"], "paper/main.pdf"),
        (["coord-check", "-o", "paper"], "paper/coord-check.csv"),
        (["forecast", "runs", "depth=9"], "forecast.png"),
        (["train", "experiment=warmup", "out=."], "warmup/README.md"),
    ],
)
def test_a_command_names_the_file_in_its_way_and_writes_nothing(command, theirs, capsys):
    Path(theirs).parent.mkdir(exist_ok=True)
    Path(theirs).write_text("mine")
    before = contents()
    assert main(command) == 2
    assert Path(theirs).name in capsys.readouterr().err
    assert Path(theirs).read_text() == "mine" and contents() == before


def test_a_page_and_a_figure_replace_their_earlier_selves(capsys):
    for depth in (1, 2):
        assert main(["report", "runs"]) == 0
        assert (
            main(["scan", f"depth={depth}", "width=16", "seq_len=16", "jobs=1", "device=cpu", "-o", "paper"])
            == 0
        )
    assert sorted(contents()) == [".normlab-figures.json", "scan.csv", "scan.pdf", "scan.png"]


def test_own_files_are_replaced_and_removed_until_the_user_edits_them():
    publish(a="1", b="1", c="1")
    Path("paper/c").write_text("edited")
    publish(a="2")
    assert {name: contents().get(name) for name in "abc"} == {"a": b"2", "b": None, "c": b"edited"}
    before = contents()
    with pytest.raises(NormlabError, match="already holds c,"):
        publish(a="3", c="3")
    assert contents() == before


def test_a_copy_without_the_list_is_taken_over_where_nothing_would_change():
    Path("paper/a").write_text("1")
    publish(a="1")
    publish(a="2")
    assert contents()["a"] == b"2"


def test_nothing_outside_the_folder_is_touched():
    publish(a="1")
    shutil.copy("paper/a", "outside")
    Path("paper/.list").write_text(json.dumps({"../outside": json.loads(contents()[".list"])["a"]}))
    Path("paper/link").symlink_to("../outside")
    with pytest.raises(NormlabError, match="already holds link,"):
        publish(link="2")
    publish(b="2")
    assert Path("outside").read_text() == "1"
