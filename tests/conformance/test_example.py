"""The example of docs/extending.md, in a folder of the user's own, and `normlab list`."""

import base64
import json
import re
import shutil
import sys
import zlib

import pytest

from methods import PINNED, SHIPPED
from normlab import load_runs
from normlab.cli.main import main
from normlab.trainer.launch import launch
from support import QUICK, ROOT, configure, normlab

EXAMPLE = ROOT / "examples" / "own_method"
MINE = ["norm=meanabs", "placement=tapered"]
NEWER = ["attention=nearby", "placement=lookback", "ffn=clamped"]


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


def test_example_is_swept_beside_a_shipped_method_and_gets_a_page(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    # The sweep adds the folder to the path; this takes it off again.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    grid = ["norm=meanabs", "placement=pre,tapered"]
    assert main(["train", "-m", *QUICK, *grid, "jobs=1", "threads=1", "device=cpu"]) == 0
    assert [run.summary["status"] for run in load_runs(folder)] == ["finished"] * 2
    (page,) = folder.glob("results/runs/sweep-*.html")
    assert f"Page: {page.relative_to(folder)}" in capsys.readouterr().out
    packed = re.search(r'<script id="facts"[^>]*>([^<]*)', page.read_text())[1]
    runs = json.loads(zlib.decompress(base64.b64decode(packed)))["runs"]
    assert [run["label"] for run in runs] == ["placement=pre", "placement=tapered"]
    assert runs[0]["colour"] != runs[1]["colour"]
    assert all("grad_norm" in run["grids"] for run in runs)


@pytest.mark.parametrize("mine", [MINE, NEWER])
def test_example_passes_the_checks(mine, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    assert main(["check", *mine, "depth=2", "width=16"]) == 0, capsys.readouterr().out
    output = " ".join(capsys.readouterr().out.split())
    assert output.endswith(" 10 passed.")
    assert ("only the two branches of each block: the stream grows" in output) == (mine is NEWER)


def test_own_attention_and_earlier_layers_record_their_numbers(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    launch(configure(*QUICK, *NEWER, "attention.gate=true", "recompute=true"))
    (run,) = load_runs(folder)
    first, last = (run.layers.query(f"step == {step}") for step in (1, 20))
    assert first["slope"].tolist() == pytest.approx([0.1, 0.1]) and (first["ffn_look_back"] == 0).all()
    assert (last["ffn_look_back"].abs() > 0).all() and last["attn_gate"].between(0.3, 0.7).all()
    assert last["drop_loss_delta"].notna().all()
    assert run.summary["labels"]["placement"] == "Look-back"
    assert run.summary["labels"]["ffn"] == "Clamped SwiGLU" and (last["clamped_share"] == 0).all()
    assert all(
        len((EXAMPLE / f"my_{name}.py").read_text().splitlines()) < 40 for name in ("attention", "lookback")
    )


def test_the_page_shows_the_example_as_it_is():
    files = "".join(
        path.read_text() for path in sorted(EXAMPLE.rglob("*")) if path.suffix in (".py", ".yaml")
    )
    page = (ROOT / "docs" / "extending.md").read_text().partition("## An optimiser")[0]
    blocks = re.findall(r"```(?:python|yaml)\n(?:# \S+\n)?(.*?)```", page, re.DOTALL)
    assert len(blocks) == 12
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
    assert [choice for choice in SHIPPED if choice in PINNED and f"| `{choice}`" not in page] == []
