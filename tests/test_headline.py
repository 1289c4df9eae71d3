"""What the README says that normlab has shown still holds. `make test-headline` runs these, and so does CI."""

import pytest

from normlab import Run
from normlab.train.launch import launch
from support import configure

pytestmark = pytest.mark.headline


def train(settings, out):
    return Run(launch(configure(*settings.split(), "logger=none", "threads=1", f"out={out}")).path)


@pytest.mark.parametrize("settings", ["norm=rmsnorm placement=pre", "placement=deep"])
def test_pre_ln_and_deepnorm_learn_at_depth_48(settings, tmp_path):
    run = train(f"depth=48 {settings}", tmp_path)
    assert run.summary["outcome"] == "learned"
    assert run.summary["val_loss"] <= run.summary["floor_loss"] - 0.3


def test_post_ln_stalls_at_depth_48_with_its_first_layer_starved(tmp_path):
    run = train("depth=48 placement=post stop_dead=true", tmp_path)
    gradients = run.grid("grad_norm")[1]
    assert run.summary["outcome"] == "stalled" and run.metrics.loss.notna().all()
    assert gradients[-1, -1] >= 1e4 * gradients[-1, 0]
    assert "vanishing" in [finding["kind"] for finding in run.summary["findings"]]
