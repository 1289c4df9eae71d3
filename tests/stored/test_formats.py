"""A run of each released format opens whole, and training goes on from its checkpoint. Never remake them."""

import shutil
from pathlib import Path

import pytest
import torch

import normlab
from normlab.cli.main import main
from normlab.runs.folder import FORMAT

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return normlab.Run(shutil.copytree(HERE / f"format{request.param}", tmp_path / "stored"))


def test_the_record_opens(stored, tmp_path):
    assert (stored.config["placement"], stored.config["norm"], stored.config["depth"]) == (
        "deep",
        "rmsnorm",
        2,
    )
    assert stored.metrics.step.tolist() == list(range(1, 9))
    assert stored.metrics.val_loss.iloc[-1] == stored.summary["val_loss"]
    assert stored.layers.query("step == 8").notna().all(axis=None) and len(stored.layers) == 16
    for command in (["explain"], ["compare"], ["report", "-o", str(tmp_path / "page.html")]):
        assert main([*command, str(stored.path)]) == 0


def test_a_branch_from_its_checkpoint_repeats_its_end(stored, tmp_path):
    branching = [
        f"resume={stored.path}",
        "resume_step=4",
        f"data.path={HERE / 'text.txt'}",
        f"out={tmp_path / 'new'}",
    ]
    assert main(["train", *branching]) == 0
    [branch] = normlab.load_runs(tmp_path / "new")
    assert branch.metrics.loss.tolist() == pytest.approx(stored.metrics.loss.tolist(), rel=1e-4)
    assert branch.summary["val_loss"] == pytest.approx(stored.summary["val_loss"], rel=1e-4)
    ours, theirs = (normlab.load_model(run.path).head.weight for run in (branch, stored))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
