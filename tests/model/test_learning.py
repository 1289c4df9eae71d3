"""Each method, from its own YAML and nothing else, learns the built-in text at depth 6."""

import pytest

from methods import SHIPPED
from normlab import load_runs
from normlab.train.launch import launch
from support import configure

ABLATIONS = ("norm=none", "shortcut=")
# These need more than the default run gives them. docs/methods.md says why.
REMEDIES = {
    "placement=ngpt": "lr=1e-2",
    "placement=rezero": "lr=1e-2",
    "norm=dyt": "steps=600",
    "norm=derf": "steps=600",
    "placement=post": "init=normal",
    "placement=post attention=realformer": "init=normal",
}
CASES = [
    *(choice for choice in SHIPPED if not choice.startswith(ABLATIONS) and choice not in REMEDIES),
    "attention.qk_norm=true",
    *(f"{choice} {remedy}" for choice, remedy in REMEDIES.items()),
]


def outcome_of(settings, out):
    launch(configure(*settings.split(), "logger=none", "threads=1", f"out={out}"))
    (run,) = load_runs(out)
    assert run.config["depth"] == 6
    return run.summary["outcome"]


@pytest.mark.slow
@pytest.mark.parametrize("settings", CASES)
def test_learns(settings, tmp_path):
    assert outcome_of(settings, tmp_path) == "learned"


@pytest.mark.slow
@pytest.mark.parametrize("settings", REMEDIES)
def test_stalls_without_its_remedy(settings, tmp_path):
    assert outcome_of(settings, tmp_path) == "stalled"
