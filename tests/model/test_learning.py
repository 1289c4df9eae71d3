"""Each method, from its own YAML and nothing else, learns the built-in text at depth 6."""

import pytest

from methods import OPTIONS, SHIPPED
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
# These are tried under recipe=modern instead.
NEWER = [
    *(f"placement={name}" for name in ("hybridnorm", "spannorm", "siamesenorm", "prores", "gpas")),
    *("placement=denseformer", "placement=attnres", "placement=mhc", "placement=attnres placement.groups=0"),
]
CASES = [
    *(choice for choice in SHIPPED if not choice.startswith(ABLATIONS) and choice not in (*REMEDIES, *NEWER)),
    "attention.qk_norm=true",
    *(f"{choice} {remedy}" for choice, remedy in REMEDIES.items()),
]


# The caps are Gemma 2's.
MODERN_OPTIONS = ["attention.soft_cap=50", "logit_soft_cap=30", *(one for one in OPTIONS if "cap" not in one)]
MODERN = [
    *((settings, 6) for settings in ("placement=pre", *NEWER, *MODERN_OPTIONS)),
    *((settings, 24) for settings in ("placement=pre", " ".join(MODERN_OPTIONS), *NEWER)),
]


def outcome_of(settings, out, depth=6):
    launch(configure(*settings.split(), "logger=none", "threads=1", f"out={out}"))
    (run,) = load_runs(out)
    assert run.config["depth"] == depth
    return run.summary["outcome"]


@pytest.mark.slow
@pytest.mark.parametrize("settings", CASES)
def test_learns(settings, tmp_path):
    assert outcome_of(settings, tmp_path) == "learned"


@pytest.mark.slow
@pytest.mark.parametrize("settings", REMEDIES)
def test_stalls_without_its_remedy(settings, tmp_path):
    assert outcome_of(settings, tmp_path) == "stalled"


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "depth"), MODERN)
def test_learns_under_the_modern_recipe(settings, depth, tmp_path):
    if (settings, depth) == ("placement=hybridnorm", 24):
        settings += " lr=7e-3"
    assert (
        outcome_of(f"recipe=modern width=32 steps=150 depth={depth} {settings}", tmp_path, depth) == "learned"
    )
