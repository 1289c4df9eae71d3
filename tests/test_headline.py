"""What the README says that normlab has shown still holds. `make test-headline` runs these, and so does CI."""

import pytest

from normlab import Run
from normlab.trainer.launch import launch
from support import ROOT, configure

pytestmark = pytest.mark.headline


def train(settings, out):
    return Run(launch(configure(*settings.split(), "logger=none", "threads=1", f"out={out}")).path)


@pytest.mark.parametrize("settings", ["norm=rmsnorm placement=pre", "placement=deep"])
def test_pre_ln_and_deepnorm_learn_at_depth_48_no_worse_than_at_6(settings, tmp_path):
    run = train(f"depth=48 {settings}", tmp_path)
    assert run.summary["outcome"] == "learned"
    assert run.summary["val_loss"] <= run.summary["floor_loss"] - 0.3
    assert run.summary["val_loss"] <= train(f"depth=6 {settings}", tmp_path).summary["val_loss"]


def test_post_ln_stalls_at_depth_48_with_its_first_layer_starved(tmp_path):
    run = train("depth=48 placement=post stop_dead=true", tmp_path)
    gradients = run.grid("grad_norm")[1]
    assert run.summary["outcome"] == "stalled" and run.metrics.loss.notna().all()
    assert gradients[-1, -1] >= 1e4 * gradients[-1, 0]
    assert "vanishing" in [finding["kind"] for finding in run.summary["findings"]]


def test_deepnorm_learns_at_96_layers_and_beats_6(tmp_path):
    """The README's 1,000-layer command, at a depth that fits CI."""
    [command] = [
        line
        for line in (ROOT / "README.md").read_text().splitlines()
        if "depth=1000" in line and "train" in line
    ]
    settings = " ".join(word for word in command.split("`")[1].split() if "=" in word)
    deep, shallow, post = (
        train(f"{settings} {more}", tmp_path)
        for more in ("depth=96", "depth=6", "depth=96 placement=post stop_dead=true")
    )
    assert (deep.summary["outcome"], post.summary["outcome"]) == ("learned", "stalled")
    assert deep.summary["val_loss"] < shallow.summary["val_loss"]


@pytest.mark.parametrize("placement", ["pre", "deep"])
def test_depth_pays_under_the_modern_recipe(placement, tmp_path):
    runs = [
        train(f"recipe=modern width=32 placement={placement} depth={depth}", tmp_path) for depth in (2, 6, 24)
    ]
    shallow, middle, deep = (run.summary["val_loss"] for run in runs)
    assert shallow > middle > deep
