"""A finding that an earlier release decided on too few targets is not passed on."""

import json
import shutil

import pytest

from normlab.runs import Run
from normlab.trainer.launch import launch
from support import QUICK, ROOT, configure

STORED = ROOT / "tests" / "stored"


def kinds_read_back(folder):
    summary = json.loads((folder / "summary.json").read_text())
    findings = [{"kind": kind, "step": 1, "layers": [1], "evidence": ""} for kind in ("spike", "idle_layers")]
    (folder / "summary.json").write_text(json.dumps(summary | {"findings": findings}))
    return [found["kind"] for found in Run(folder).summary["findings"]]


@pytest.mark.parametrize("release", ["release-0.1", "8dc70fa"])
def test_an_earlier_releases_idle_layers_are_left_out(release, tmp_path):
    table = min((STORED / release).rglob("drop_loss_delta.table"))
    assert kinds_read_back(shutil.copytree(table.parents[1], tmp_path / "run")) == ["spike"]


@pytest.mark.parametrize("dropped", [0, 2])
def test_todays_are_kept(dropped, tmp_path):
    config = configure(*QUICK, "steps=2", "kernels=false", f"probe.drop_layers={dropped}", f"out={tmp_path}")
    assert kinds_read_back(launch(config).path) == ["spike", "idle_layers"]
