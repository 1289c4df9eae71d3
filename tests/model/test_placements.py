"""What placements, shortcuts and attentions promise beyond their equations."""

import itertools
import math

import pytest
import torch
from torch import nn

import normlab
from methods import SHIPPED, VARIANTS, VOCAB, batch, scrambled, small
from normlab.errors import Refused
from normlab.model.declared import layout_of
from normlab.model.stream import Context
from normlab.sweeps.grid import expand
from normlab.trainer.launch import launch
from support import QUICK, configure


def without_branches(model):
    for block in model.blocks:
        nn.init.zeros_(block.attn.out.weight)
        nn.init.zeros_(block.ffn.down.weight)
    return model


def through_blocks(model, stream):
    for block in model.blocks:
        stream, *_ = block(stream, Context())
    return stream


def test_pre_ln_without_branches_and_fresh_rezero_are_the_identity():
    stream = 5 * torch.randn(2, 7, 16)
    assert torch.equal(through_blocks(without_branches(small()), stream), stream)
    assert torch.equal(through_blocks(small("placement=rezero"), stream), stream)


def test_a_scaled_shortcut_shrinks_the_gradient_once_per_sublayer():
    stream = torch.randn(2, 7, 16, requires_grad=True)
    through_blocks(without_branches(small("shortcut=scaled")), stream).sum().backward()
    assert torch.equal(stream.grad, torch.full_like(stream, 0.5**6))


def test_shortcut_dropout_masks_without_rescaling():
    torch.manual_seed(0)
    shortcut, ones = (
        small("shortcut=dropout shortcut.p=0.25").blocks[0].attn_link.shortcut,
        torch.ones(10_000),
    )
    kept = shortcut(ones, 0 * ones, ones)
    assert kept.unique().tolist() == pytest.approx([0, 1])
    assert kept.mean().item() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "twin"),
    [
        ("placement=layerscale placement.scale=1", "placement=pre"),
        ("placement=mixln placement.post_share=0", "placement=pre"),
        ("placement=post attention=realformer depth=1", "placement=post depth=1"),
        ("attention.fused=false", "attention.fused=true"),
        ("norm=groupnorm norm.groups=1", "norm=layernorm"),
        ("norm=prepbn", "norm=layernorm init=normal"),
        ("norm=prepbn norm.init=llama", "norm=rmsnorm norm.eps=1e-5 init=normal"),
    ],
)
def test_special_case_is_a_simpler_method(settings, twin):
    torch.testing.assert_close(small(settings)(*batch(True)), small(twin)(*batch(True)))


def test_every_option_changes_the_model():
    parameters = [
        *("norm=dyt norm.alpha=1", "norm=groupnorm norm.groups=4", "norm=rmsnorm norm.eps=0.1"),
        *("placement=keel placement.alpha=2", "placement=hyper placement.streams=2"),
        *("placement=ngpt placement.alpha=0.1", "placement=ngpt placement.logit_scale=2"),
        *("shortcut=gated shortcut.bias=0", "shortcut=scaled shortcut.branch=0.5"),
    ]
    with torch.no_grad():
        logits = {s: scrambled(small(s, "depth=4"))(*batch()) for s in SHIPPED + VARIANTS + parameters}
    del logits["attention.fused=false"]  # Another kernel for the same model.
    for first, second in itertools.combinations(logits, 2):
        assert not torch.allclose(logits[first], logits[second], atol=1e-4), (first, second)


def test_realformer_carries_the_unmasked_sum_in_float32():
    model = small("attention=realformer attention.mode=mean objective=clm")
    flow = model.embed(*batch(True))
    with torch.autocast("cpu", torch.float16):
        for block in model.blocks:
            flow = model.through(block, flow)
    assert flow.context.carried.dtype == torch.float32
    assert flow.context.carried.abs().max() < 100


def test_ngpt_stays_on_the_sphere_through_training(tmp_path):
    config = configure(*QUICK, "placement=ngpt", "steps=3", "lr=0.1", "positions=learned", f"out={tmp_path}")
    assert (config.warmup, config.weight_decay, config.bias, config.norm.name) == (0, 0, False, "none")
    model, streams = normlab.load_model(launch(config).path), []
    model(batch()[0], watch=streams.append)
    vectors = [model.embedding.weight, model.positions, model.head.weight, *streams]
    for block in model.blocks:
        vectors += [
            block.attn.qkv.weight,
            block.attn.out.weight.T,
            block.ffn.up.weight,
            block.ffn.down.weight.T,
        ]
    for rows in vectors:
        torch.testing.assert_close(rows.norm(dim=-1), torch.ones(rows.shape[:-1]))
    assert model.logit_scale.weight.std() > 0


def test_with_the_papers_logit_scale_ngpt_starts_near_the_uniform_loss():
    tokens, _ = batch()
    loss = nn.functional.cross_entropy(small("placement=ngpt placement.logit_scale=1")(tokens).mT, tokens)
    assert loss.item() == pytest.approx(math.log(VOCAB), abs=0.2)


def test_olmo2_does_not_decay_its_embeddings():
    model = small("placement=olmo2")
    roles = layout_of(model).roles
    assert roles[model.head.weight].decays and not roles[model.embedding.weight].decays


@pytest.mark.parametrize(
    "settings",
    [
        "placement=ngpt norm=rmsnorm",
        "placement=ngpt shortcut=gated",
        "placement=ngpt init=normal",
        "placement=ngpt embedding_std=0.1",
        "placement=ngpt attention.qk_norm=true",
        "placement=rezero norm=rmsnorm",
        "placement=rezero shortcut=none",
        "placement=admin shortcut=none",
        "attention.mode=mean",
    ],
)
def test_meaningless_combination_is_refused(settings):
    with pytest.raises(Refused):
        configure(*settings.split())


def test_keel_refuses_a_factor_on_no_shortcut():
    small("placement=keel shortcut=none")
    with pytest.raises(Refused, match=r"placement\.alpha=4 has no effect"):
        small("placement=keel shortcut=none placement.alpha=4")


def test_a_sweep_skips_and_collapses_and_says_so():
    grid = expand(["placement=pre,rezero", "norm=layernorm,rmsnorm,batchnorm", "objective=clm"])
    cells = [(config.placement.name, config.norm.name) for config in grid.configs]
    assert cells == [("pre", "layernorm"), ("pre", "rmsnorm"), ("rezero", "none")]
    assert "leak" in "".join(grid.notes) and "Left out 2 combinations" in "".join(grid.notes)


def test_block_lr_scale_slows_only_the_blocks_and_z_loss_lowers_log_z(tmp_path):
    def trained(*settings):
        return launch(
            configure(
                *QUICK,
                "recipe=classic",
                "warmup=0",
                "weight_decay=0",
                "probe.every=0",
                f"out={tmp_path}",
                *settings,
            )
        ).path

    model = normlab.load_model(trained("steps=1", "block_lr_scale=0.25"))
    start = type(model)(model.config, model.head.out_features).state_dict()
    moves = {name: (value - start[name]).abs().max().item() for name, value in model.state_dict().items()}
    # Adam's first step has the size of the rate.
    assert moves["head.weight"] == pytest.approx(1e-3, rel=0.01)
    assert moves["blocks.1.ffn.up.weight"] == pytest.approx(0.25e-3, rel=0.01)

    plain, held = (normlab.Run(trained("lr=1e-2", f"z_loss={c}")).metrics for c in (0, 1))
    assert held["loss"].iloc[0] == plain["loss"].iloc[0]
    assert held["log_z"].iloc[-1] < plain["log_z"].iloc[-1] - 0.2
