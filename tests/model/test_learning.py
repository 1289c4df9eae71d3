"""Each method, from its own YAML and nothing else, learns the built-in text at depth 6."""

import pytest

from methods import SHIPPED
from normlab import load_runs
from normlab.training.launch import launch
from support import configure

ABLATIONS = ("norm=none", "shortcut=")
CASES = [
    *(choice for choice in SHIPPED if not choice.startswith(ABLATIONS)),
    "attention.qk_norm=true",
    "attention=realformer placement=post",
    "norm=prepbn norm.init=vision",
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", CASES)
def test_learns(settings, tmp_path):
    launch(configure(*settings.split(), "logger=none", "threads=1", f"out={tmp_path}"))
    (run,) = load_runs(tmp_path)
    assert run.config["depth"] == 6
    assert run.summary["outcome"] == "learned", run.summary["reason"]
