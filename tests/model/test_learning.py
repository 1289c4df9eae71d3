"""Each method, with nothing else set, learns the built-in text."""

import pytest

from methods import OPTIONS, SHIPPED
from normlab import Run
from normlab.trainer.launch import launch
from support import configure

pytestmark = pytest.mark.slow

ABLATIONS = ("norm=none", "shortcut=")
# The caps are Gemma 2's.
USUAL_OPTIONS = ["attention.soft_cap=50", "logit_soft_cap=30", *(one for one in OPTIONS if "cap" not in one)]
CASES = [
    *(choice for choice in SHIPPED if not choice.startswith(ABLATIONS)),
    *USUAL_OPTIONS,
    *(
        "attention.qk_norm=true",
        "placement=post attention=realformer",
        "placement=attnres placement.groups=0",
    ),
    *("init=gpt2", "init=t_fixup", "init=ds_init placement=post", "independent_decay=true", "recipe=llama"),
]
NEWER = [
    *(f"placement={name}" for name in ("spannorm", "siamesenorm", "prores", "gpas", "denseformer", "mhc")),
    *("placement=attnres", "placement=attnres placement.groups=0", "placement=hybridnorm lr=7e-3"),
]


def outcome_of(settings, out):
    return Run(launch(configure(*settings.split(), "logger=none", "threads=1", f"out={out}")).path).summary[
        "outcome"
    ]


@pytest.mark.parametrize("settings", CASES)
def test_learns_at_depth_6(settings, tmp_path):
    assert outcome_of(settings, tmp_path) == "learned"


@pytest.mark.parametrize("settings", ["placement=pre", " ".join(USUAL_OPTIONS), *NEWER])
def test_learns_at_depth_24_under_the_modern_recipe(settings, tmp_path):
    assert outcome_of(f"recipe=modern width=32 steps=150 depth=24 {settings}", tmp_path) == "learned"
