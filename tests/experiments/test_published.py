"""results/ says what its readings and the experiment files give."""

import json
import re

import pandas as pd
import pytest

from normlab.experiments.run import read_study
from normlab.experiments.verdicts import judge
from normlab.experiments.writeup import READINGS_LINE
from normlab.sweeps.grid import expand
from support import ROOT

RESULTS = ROOT / "results"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RESULTS.glob("*/conclusion.json")))
def test_a_published_study_has_the_checks_of_its_file_and_the_verdicts_that_its_readings_give(name):
    page = (RESULTS / name / "README.md").read_text(encoding="utf-8")
    study = read_study(
        expand(re.search(r"^    normlab train (.*)$", page, re.MULTILINE)[1].split()).experiment
    )
    lines = (RESULTS / name / "readings.jsonl").read_bytes().splitlines()
    published = json.loads((RESULTS / name / "conclusion.json").read_bytes())["claims"]
    for claim, line, said in zip(study.claims, lines, published, strict=True):
        checks, readings = zip(*READINGS_LINE.validate_json(line), strict=True)
        assert list(checks) == list(claim.checks)
        assert judge(claim, readings).verdict == said["verdict"]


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
