"""What a norm does beyond its equation: its statistics, its schedule, its precision and its folding."""

import copy

import pytest
import torch
from torch import nn

import normlab
from broken_methods import Sound
from methods import SHIPPED, batch, scrambled, small
from normlab.errors import Refused
from normlab.model.declared import layout_of
from normlab.model.norms.base import Norm
from normlab.optim.optimizer import Optimizer
from normlab.trainer.launch import launch
from support import QUICK, configure


def norm_of(settings):
    return small(settings, "depth=1").placement.norm


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("settings", ["norm=layernorm", *(c for c in SHIPPED if c.startswith("norm="))])
@pytest.mark.parametrize(
    ("size", "dtype"), [(300, torch.float16), (0.05, torch.bfloat16), (0, torch.float16)]
)
def test_half_precision_input_is_within_a_percent_of_float64(settings, size, dtype):
    norm, x = norm_of(settings), (size * noise(2, 5, 16)).to(dtype)
    expected, actual = copy.deepcopy(norm).double()(x.double()), norm(x)
    assert actual.dtype == dtype
    assert (actual.double() - expected).norm() <= 0.01 * expected.norm()


@pytest.mark.parametrize("width", [64, 1024])
def test_scalenorm_starts_at_rms_1(width):
    output = norm_of(f"norm=scalenorm width={width} ffn_mult=0.1")(7 * noise(3, width))
    torch.testing.assert_close(output.square().mean(-1), torch.ones(3))


def test_groupnorm_is_pytorchs_on_a_matrix_of_tokens():
    norm, x = scrambled(norm_of("norm=groupnorm norm.groups=4")), noise(2, 5, 16).double()
    expected = nn.functional.group_norm(x.flatten(0, 1), 4, norm.weight, norm.bias)
    torch.testing.assert_close(norm(x).flatten(0, 1), expected)


@pytest.mark.parametrize("groups", [3, 8, "null"])
def test_groupnorm_refuses_uneven_and_tiny_groups(groups):
    with pytest.raises(Refused, match="Choices: 1, 2, 4"):
        small(f"norm=groupnorm norm.groups={groups}")


@pytest.mark.parametrize("padded", [False, True])
def test_batchnorm_is_pytorchs_on_the_real_tokens(padded):
    norm, peer, real = norm_of("norm=batchnorm"), nn.BatchNorm1d(16), batch(padded)[1]
    norm.batch.real = real
    rows = torch.ones(3, 7, dtype=torch.bool) if real is None else real
    for seed, training in enumerate([True, True, True, False]):
        x = 3 * noise(3, 7, 16, seed=seed) + 1
        torch.testing.assert_close(norm.train(training)(x)[rows], peer.train(training)(x[rows]))
        torch.testing.assert_close(norm.running_mean, peer.running_mean)
        torch.testing.assert_close(norm.running_var, peer.running_var)


@pytest.mark.parametrize("tokens", [0, 1])
def test_batchnorm_learns_nothing_from_fewer_than_two_tokens(tokens):
    norm = norm_of("norm=batchnorm")
    norm.batch.real = (torch.arange(5) < tokens)[None]
    assert norm(noise(1, 5, 16)).isfinite().all()
    assert (norm.running_mean == 0).all() and (norm.running_var == 1).all()


@pytest.mark.parametrize("steps", [10, 1000])
def test_prepbn_schedule_scales_with_the_run(steps):
    norm, blends, moved = norm_of("norm=prepbn norm.hold=0.3 norm.fade=0.4"), [], []
    for tenth in range(11):
        norm.set_progress(tenth * steps // 10, steps)
        norm(noise(2, 5, 16))
        blends.append(norm.blend.item())
        moved.append(bool(norm.batch_norm.running_mean.any()))
    assert blends == [1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0, 0, 0]
    assert moved == [False] * 3 + [True] * 8


def test_prepbn_refuses_a_schedule_longer_than_the_run():
    with pytest.raises(Refused, match="more than 1"):
        small("norm=prepbn norm.hold=0.6")


@pytest.mark.parametrize("norm", ["batchnorm", "prepbn"])
def test_batch_statistics_are_refused_under_the_causal_objective(norm):
    with pytest.raises(Refused, match="leak"):
        configure(f"norm={norm}", "objective=clm")


def test_buffers_do_not_depend_on_recomputation_probes_or_evaluation(tmp_path):
    def trained(*settings):
        config = configure(*QUICK, "norm=prepbn", "steps=10", f"out={tmp_path}", *settings)
        return normlab.load_model(launch(config).path)

    plain, watched = trained("probe.every=0"), trained("recompute=true", "eval.every=3")
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert plain.placement.norm.batch_norm.running_mean.any()
    tokens = batch()[0]
    torch.testing.assert_close(normlab.fold_norms(plain)(tokens), plain(tokens))


def test_a_norms_parameters_do_not_decay_whatever_their_name_and_shape():
    model = small("placement=hyper weight_decay=0.1")
    link = model.blocks[0].attn_link
    link.norm = Sound(16)
    nn.init.ones_(link.dynamic.weight)
    before = copy.deepcopy(model.state_dict())
    Optimizer(layout_of(model), model.config).step(model.config.lr)
    moved = {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
    assert {name for name in moved if "link" in name} == {"blocks.0.attn_link.dynamic.weight"}
    assert {"embedding.weight", "blocks.0.attn.qkv.weight"} <= moved
    assert not any(name.endswith("bias") or ".norm." in name for name in moved)


@pytest.mark.parametrize(
    ("settings", "norms_left"),
    [
        ("norm=prepbn", 0),
        ("norm=prepbn norm.init=llama bias=false activation=swiglu", 0),
        ("norm=batchnorm", 0),
        ("norm=prepbn placement=subln", 0),
        ("norm=prepbn placement=sandwich", 0),
        ("norm=prepbn placement=post", 6),
        ("norm=prepbn shortcut=gated", 6),
        ("norm=prepbn placement=lnscale", 6),
        ("norm=prepbn placement=resi_dual", 7),
        ("norm=prepbn placement=hyper", 13),
    ],
)
def test_folding_keeps_the_logits(settings, norms_left):
    model = scrambled(small(settings))
    model.set_progress(300)
    model(*batch(seed=1))
    before = copy.deepcopy(model.state_dict())
    folded = normlab.fold_norms(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(folded(*batch(True)), model.eval()(*batch(True)), rtol=1e-9, atol=1e-9)
    assert sum(isinstance(module, Norm) for module in folded.modules()) == norms_left


@pytest.mark.parametrize(("settings", "words"), [("norm=prepbn", "lambda is 1"), ("", "only batchnorm")])
def test_folding_refuses_what_is_not_affine(settings, words):
    with pytest.raises(Refused, match=words):
        normlab.fold_norms(small(settings))
