"""The attention's options and the head's, beside the optimisers, the guards and folding."""

import copy

import pytest
import torch

import normlab
from methods import ALL_OPTIONS, batch, scrambled, small
from normlab.errors import NormlabError
from normlab.model.declared import layout_of
from normlab.optim.muon import orthogonalise
from normlab.optim.optimizer import Optimizer
from normlab.optim.qk_clip import QKClip
from normlab.trainer.launch import launch
from support import QUICK, configure


@pytest.mark.parametrize(
    "settings",
    [
        "placement=mhc",
        "placement=attnres",
        "placement=attnres placement.groups=0",
        "placement=denseformer",
        "placement=gpas",
    ],
)
def test_starts_as_pre_ln(settings):
    tokens = batch()[0]
    torch.testing.assert_close(small(settings, "norm.eps=1e-12")(tokens), small("norm.eps=1e-12")(tokens))


def test_the_streams_of_mhc_come_apart():
    model, (tokens, _) = small("placement=mhc"), batch()
    model(tokens).sin().sum().backward()
    torch.optim.SGD(model.parameters(), lr=1e-2).step()
    first, second, *_ = model.through(model.blocks[0], model.embed(tokens)).stream
    assert (first - second).abs().max() > 1e-3


def test_muon_orthogonalises_each_grouped_matrix_alone():
    model = small("optimizer=muon heads=4 attention.kv_heads=1 weight_decay=0 depth=1")
    optimizer, before = Optimizer(layout_of(model), model.config), copy.deepcopy(model)
    optimizer.zero_grad()
    model(batch()[0]).sin().sum().backward()
    optimizer.step(0.1)
    old = dict(before.blocks[0].matrices())
    for matrix in layout_of(model).blocks[0].matrices[:3]:
        role, gradient = matrix.role, matrix.cut(matrix.parameter.grad)
        step = dict(model.blocks[0].matrices())[role] - old[role]
        expected = -0.1 * 0.2 * 16**0.5 * orthogonalise(gradient[None])[0]
        assert (step - expected).norm() < 1e-3 * step.norm(), role


@pytest.mark.parametrize("settings", ["heads=4 attention.kv_heads=2", "attention.soft_cap=1"])
def test_qk_clip_sees_the_logits_that_ran_and_scales_them(settings):
    model, (tokens, _) = small(settings, "depth=1"), batch()
    clip = QKClip(layout_of(model), 0.5)
    model(tokens)
    before = clip.take_largest()
    clip.clip(before, None)
    model(tokens)
    if "soft_cap" in settings:
        assert (before > 0.5).all() and (before < 1).all()
        torch.testing.assert_close(clip.take_largest().atanh(), before.atanh() * 0.5 / before)
    else:
        torch.testing.assert_close(clip.take_largest(), before.clamp_max(0.5))


@pytest.mark.parametrize(
    "settings", ["", "parametrization=mup", "init=normal embedding_std=0.02", "norm=dyt"]
)
def test_a_tied_model_starts_with_the_untied_ones_stream_and_head(settings):
    tied, untied = (small(settings, "width=128", f"tie_embeddings={tie}") for tie in ("true", "false"))
    assert (
        tied.head.weight is tied.embedding.weight
        and layout_of(tied).roles[tied.head.weight].kind == "embedding"
    )
    assert torch.equal(tied.head.weight, untied.head.weight)
    sizes = [model.embed(torch.arange(11)[None]).stream.std().item() for model in (tied, untied)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.1)


@pytest.mark.parametrize(
    "settings", [ALL_OPTIONS, "attention.kv_heads=1", "parametrization=mup", "placement=denseformer"]
)
def test_folding_keeps_the_logits(settings):
    model = scrambled(small(settings, "norm=batchnorm"))
    model(*batch())
    torch.testing.assert_close(normlab.fold_norms(model)(*batch()), model.eval()(*batch()))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("heads=4 attention.kv_heads=3", "does not divide"),
        ("attention.kv_heads=0", "greater than or equal to 1"),
        ("attention.soft_cap=-1", "greater than or equal to 0"),
        ("attention.soft_cap=30 qk_clip=50", "keeps the logits under 30"),
        ("tie_embeddings=true head_lr_scale=2", "embedding_lr_scale"),
        ("placement=hybridnorm attention.qk_norm=true", "already normalises"),
        ("placement=attnres shortcut=gated", "does not use a shortcut"),
    ],
)
def test_refusals(settings, cause):
    with pytest.raises(NormlabError, match=cause):
        configure(*settings.split())


@pytest.mark.parametrize("placement", ["attnres", "denseformer", "prores"])
def test_a_resumed_run_ends_with_the_same_weights(placement, tmp_path):
    settings = [*QUICK, *ALL_OPTIONS.split(), "recipe=modern", f"placement={placement}", "threads=1"]
    whole = launch(configure(*settings, "steps=6", "checkpoint.every=3", f"out={tmp_path}")).path
    expected = normlab.load_model(whole).state_dict()
    summary, last = whole / "summary.json", normlab.Run(whole).checkpoints[6]
    last.unlink()
    summary.write_text(summary.read_text().replace('"finished"', '"interrupted"'))
    assert launch(configure(*settings, "steps=6", "checkpoint.every=3", f"out={tmp_path}")).trained
    torch.testing.assert_close(normlab.load_model(whole, 6).state_dict(), expected, rtol=0, atol=0)
