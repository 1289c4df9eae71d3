"""results/ says what its readings and the experiment files give."""

import json
import runpy
import shutil

import pandas as pd
import pytest

from normlab.errors import NormlabError
from normlab.experiments.writeup import READINGS_LINE
from support import ROOT

RESULTS = ROOT / "results"
restate = runpy.run_path(str(ROOT / "scripts" / "restate.py"))["restate"]


def copied(name, folder):
    return shutil.copytree(RESULTS / name, folder / name, ignore=shutil.ignore_patterns("*.png", "*.csv"))


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RESULTS.glob("*/conclusion.json")))
def test_a_published_study_has_the_verdicts_that_its_readings_give(name, tmp_path):
    restate(folder := copied(name, tmp_path))
    assert (folder / "conclusion.json").read_bytes() == (RESULTS / name / "conclusion.json").read_bytes()
    ours, published = ((one / "README.md").read_bytes() for one in (folder, RESULTS / name))
    assert ours.split(b"## Method")[0] == published.split(b"## Method")[0]


def test_the_readings_of_the_warm_up_study_agree_with_its_tables():
    table, tuning = (pd.read_csv(RESULTS / "warmup" / name) for name in ("table.csv", "tuning.csv"))
    keys = ["placement", "warmup", "optimizer"]
    table, edges = table.set_index(keys), tuning.groupby(keys).grid_edge.count()
    lines = (RESULTS / "warmup" / "readings.jsonl").read_bytes().splitlines()
    losses = [
        pair for line in lines for pair in READINGS_LINE.validate_json(line) if pair[0].measure == "loss"
    ]
    assert len(losses) > 10
    for check, reading in losses:
        cells = [tuple(side.get(key, check.part) for key in keys) for side in check.sides]
        first, second = rows = [table.loc[cell] for cell in cells]
        assert reading.estimate.mean == pytest.approx(first.val_loss - second.val_loss, abs=5e-4)
        assert [cell.learned for cell in reading.cells] == [row.learned == row.runs for row in rows]
        assert [bool(cell.edge) for cell in reading.cells] == [edges[cell] > 0 for cell in cells]


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("below: 0}", "below: -0.1}", "Say how in its `hindsight`"),
        ("above: 0, premise: true}", "above: 0}", "Say how in its `hindsight`"),
        ("below: 0}", "measure: steps_to_learn, below: 0}", "Run it again"),
        ("range(11,43)", "range(11,44)", "Run it again"),
        ("below: 0}", "below: -0.1}\n      hindsight: The bound was 0.", None),
    ],
)
def test_a_bound_moves_after_the_runs_only_where_the_page_says_so(old, new, outcome, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    text = (ROOT / "experiments" / "realformer.yaml").read_text(encoding="utf-8")
    (tmp_path / "experiments" / "realformer.yaml").write_text(text.replace(old, new), encoding="utf-8")
    folder = copied("realformer", tmp_path)
    if outcome:
        with pytest.raises(NormlabError, match=outcome):
            restate(folder)
    else:
        restate(folder)
        [claim] = json.loads((folder / "conclusion.json").read_bytes())["claims"]
        assert claim["verdict"] == "not supported" and "hindsight in the checks" in claim["caveats"]
