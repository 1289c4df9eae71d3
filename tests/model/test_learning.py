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
STALLS = pytest.mark.xfail(reason="the method stalls in the default run", raises=AssertionError)
CASES = [
    *(choice for choice in SHIPPED if not choice.startswith(ABLATIONS) and choice not in REMEDIES),
    "attention.qk_norm=true",
    *(f"{choice} {remedy}" for choice, remedy in REMEDIES.items()),
    *(pytest.param(choice, marks=STALLS) for choice in REMEDIES),
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", CASES)
def test_learns(settings, tmp_path):
    launch(configure(*settings.split(), "logger=none", "threads=1", f"out={tmp_path}"))
    (run,) = load_runs(tmp_path)
    assert run.config["depth"] == 6
    assert run.summary["outcome"] == "learned", run.summary["reason"]
