"""The default recipe chooses initial weights and rates by what a method is, and changes no forward pass."""

import pytest
import torch

from methods import SHIPPED, batch, scrambled, small
from normlab import Run
from normlab.model.declared import layout_of
from normlab.optim.groups import groups
from normlab.trainer.launch import launch
from support import QUICK, configure


def default(settings, *more):
    return small(settings, "recipe=stable", *more)


@pytest.mark.parametrize("choice", SHIPPED)
def test_the_same_weights_give_the_same_logits_as_under_classic(choice):
    ours, classic = scrambled(default(choice)).eval(), small(choice).double().eval()
    classic.load_state_dict(ours.state_dict())
    tokens, _ = batch()
    assert torch.equal(ours(tokens), classic(tokens))


@pytest.mark.parametrize(
    ("placement", "is_shrunk"),
    [("pre", True), ("post", True), ("hyper", True), ("deep", False), ("subln", False), ("spannorm", False)],
)
def test_the_init_shrinks_the_output_matrices_once(placement, is_shrunk):
    ours, xavier = (default(f"placement={placement} depth=8", *more) for more in ((), ("init=xavier",)))
    for (role, matrix), (_, plain) in zip(ours.matrices(), xavier.matrices(), strict=True):
        factor = 1 / 4 if is_shrunk and role in ("out", "ffn_out") else 1
        torch.testing.assert_close(matrix, plain * factor)


def rates(settings):
    model = default(settings)
    found = groups(layout_of(model), model.config, model.config.optimizer.about.optimizer)
    return {name: group.scaling.lr for group in found for name in group.parameters}


def test_a_plain_sum_has_slower_output_matrices():
    found = rates("placement=pre depth=48")
    slow = {name for name, rate in found.items() if rate != 1}
    assert {found[name] for name in slow} == {6 / 48}
    assert {name.split(".", 2)[2] for name in slow if name.endswith("weight")} == {
        "attn.out.weight",
        "ffn.down.weight",
    }
    assert set(rates("placement=pre depth=2").values()) == {1}


def test_only_the_norms_on_the_stream_are_slowed_as_one_over_depth():
    found = rates("placement=keel depth=192")
    assert found["blocks.5.ffn_link.norm.weight"] == pytest.approx(2 / 192)
    assert found["blocks.5.ffn_link.input_norm.weight"] == found["blocks.5.ffn.up.weight"] == 0.5
    assert found["embedding.weight"] == found["head.weight"] == 1
    assert set(rates("placement=deep depth=1").values()) == {1}


@pytest.mark.parametrize(("width", "expected"), [(16, 8), (256, 2)])
def test_ngpts_logit_scale_follows_the_width(width, expected):
    scale = default(f"placement=ngpt width={width} depth=1").logit_scale.value()
    torch.testing.assert_close(scale, torch.full_like(scale, expected))


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ("", "Pre-LN"),
        ("attention.qk_norm=true", "Pre-LN"),
        ("recipe=modern", "Pre-LN (scaled branches, QK-norm)"),
        ("recipe=modern placement=deep", "DeepNorm (QK-norm)"),
        ("recipe=modern parametrization=mup attention.qk_norm=false", "Pre-LN"),
    ],
)
def test_the_label_says_where_a_recipe_alters_the_method(settings, label, tmp_path):
    run = Run(
        launch(configure(*QUICK, "steps=2", "probe.every=0", *settings.split(), f"out={tmp_path}")).path
    )
    assert run.summary["labels"]["placement"] == label
