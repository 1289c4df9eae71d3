"""The example of docs/extending.md, in a folder of the user's own, and `normlab list`."""

import re
import shutil

import pytest

from methods import SHIPPED
from normlab import load_runs
from normlab.cli.main import main
from normlab.training.launch import launch
from support import QUICK, ROOT, configure, normlab

EXAMPLE = ROOT / "examples" / "own_method"
MINE = ["norm=meanabs", "placement=tapered"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "my study")


def test_example_trains_is_probed_and_compares(folder, capsys):
    trained = normlab("train", *QUICK, *MINE, "placement.power=1", cwd=folder)
    assert trained.returncode == 0, trained.stderr
    (run,) = load_runs(folder / "results" / "runs")
    assert (run.config["norm"], run.config["placement"], run.config["placement.power"]) == (
        "meanabs",
        "tapered",
        1,
    )
    assert run.summary["status"] == "finished"
    assert (run.layers["norm_grad_norm"] > 0).all()
    launch(configure(*QUICK, f"out={run.path.parent}"))
    assert main(["compare", str(run.path.parent)]) == 0
    assert "tapered" in capsys.readouterr().out


def test_example_passes_the_checks(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    assert main(["check", *MINE, "depth=2", "width=16"]) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.endswith("\n9 passed.\n")


def test_the_page_shows_the_example_as_it_is():
    files = "".join(
        path.read_text() for path in sorted(EXAMPLE.rglob("*")) if path.suffix in (".py", ".yaml")
    )
    blocks = re.findall(
        r"```(?:python|yaml)\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL
    )
    assert len(blocks) == 4
    assert all(block in files for block in blocks)


def test_list_shows_every_method_and_survives_a_broken_file(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    (folder / "configs" / "norm" / "unreadable.yaml").write_text("a: [")
    (folder / "configs" / "norm" / "misspelt.yaml").write_text("about: {formulla: x}")
    assert main(["list"]) == 0
    output = capsys.readouterr().out
    assert all(f"\n  {choice.partition('=')[2]} " in output for choice in SHIPPED + MINE)
    for words in (
        "g * x / (mean|x| + eps)",
        "Norm(x + F(x))",
        "warmup=0",
        "cannot be read",
        "about.formulla",
    ):
        assert words in " ".join(output.split())
    assert "no formula" not in output


def test_the_table_of_methods_is_complete():
    page = (ROOT / "docs" / "methods.md").read_text()
    assert [choice for choice in SHIPPED if f"| `{choice}`" not in page] == []
