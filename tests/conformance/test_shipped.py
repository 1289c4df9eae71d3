"""Every shipped YAML passes every check."""

import pytest

from methods import SHIPPED, SMALL, VARIANTS
from normlab.conformance import CHECKS, run_check
from support import configure

COMBINATIONS = [
    "placement=subln norm=batchnorm attention=realformer",
    "placement=hyper norm=prepbn shortcut=gated",
    "placement=mixln attention=realformer attention.mode=mean depth=4",
    "placement=resi_dual norm=dyt shortcut=projection positions=learned",
    "placement=sandwich dropout=0.1 objective=clm",
    "placement=attnres norm=batchnorm attention=realformer attention.value_residual=true",
    "placement=denseformer placement.period=2 shortcut=gated recipe=modern",
    "placement=mhc norm=prepbn",
    "placement=subln norm=batchnorm ffn=moe ffn.z_loss=0.01",
]
# Compiling takes seconds a case. This one has buffers by layer and by step, and batch statistics.
ALWAYS_COMPILED = "placement=lnscale norm=prepbn"


def assert_conforms(settings, check):
    config = configure(*SMALL, "depth=2", *settings.split())
    result = run_check(check, config)
    must_skip = check == "causal" and config.norm.about.batch_statistics
    assert result.status == ("skipped" if must_skip else "passed"), f"{check}: {result.message}"


def slow(cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


@pytest.mark.parametrize("settings", SHIPPED + VARIANTS + slow(COMBINATIONS))
def test_conforms(settings):
    for check in CHECKS:
        if check != "compile":
            assert_conforms(settings, check)


@pytest.mark.parametrize("settings", [ALWAYS_COMPILED, *slow(SHIPPED + VARIANTS + COMBINATIONS)])
def test_compiles(settings):
    assert_conforms(settings, "compile")


@pytest.mark.parametrize("placement", slow(choice for choice in SHIPPED if choice.startswith("placement=")))
def test_experts_conform_under_every_placement(placement):
    test_conforms(f"{placement} ffn=moe ffn.experts=3")
