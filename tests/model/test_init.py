"""The finished model's measured init is the stated one."""

import itertools
import math

import pytest
import torch

from methods import SHIPPED, batch, small, with_references
from normlab import build_model
from normlab.model.norms.base import Norm

SCALED = ("value", "out", "ffn_in", "ffn_out")
# At 12 blocks.
GAINS = {
    "placement=deep": dict.fromkeys(SCALED, 0.3195),
    "placement=subln": dict.fromkeys(SCALED, 1.7827),
    "placement=hyper": {"out": 0.5, "ffn_out": 0.5},
    "placement=hybridnorm": {"out": 24**-0.5, "ffn_out": 24**-0.5},
    "placement=spannorm": {"out": 24**-0.5, "ffn_out": 24**-0.5},
}


def filled_with(tensor, value):
    return torch.allclose(tensor, torch.full_like(tensor, value))


@pytest.mark.parametrize(
    "settings", [*with_references(SHIPPED), "placement=deep init=normal", "placement=deep activation=swiglu"]
)
def test_matrices_have_the_stated_std(settings):
    model = small(settings, "depth=12", "width=32")
    gains, normal = (
        GAINS.get(settings.split()[0], {}),
        any(w in settings for w in ("normal", "olmo2", "prepbn")),
    )
    for matrices in zip(*(block.matrices() for block in model.blocks), strict=True):
        role, stacked = matrices[0][0], torch.stack([matrix for _, matrix in matrices])
        base = 0.02 if normal else math.sqrt(2 / (32 + (64 if "ffn" in role else 32)))
        base *= math.sqrt(768 / 32) if "olmo2" in settings else 1
        expected = 32**-0.5 if "ngpt" in settings else base * gains.get(role, 1)
        assert stacked.std().item() == pytest.approx(expected, rel=0.03), role
    first_stream = (
        model.placement.view(model.embed(torch.arange(11)[None]).stream).square().mean().sqrt().item()
    )
    expected = {"placement=ngpt": 32**-0.5, "placement=olmo2": 0.098}.get(
        settings, model.config.embedding_std
    )
    assert first_stream == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ("norm=layernorm", {"norm.weight": 1, "bias": 0}),
        ("norm=rmsnorm", {"norm.weight": 1}),
        ("norm=layernorm_std", {"norm.weight": 1, "bias": 0}),
        ("norm=groupnorm", {"norm.weight": 1, "bias": 0}),
        ("norm=batchnorm", {"norm.weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}),
        ("norm=prepbn", {"eta": 1, "batch_norm.weight": 1, "token_norm.bias": 0, "blend": 1}),
        ("norm=prepbn norm.init=llama", {"eta": 0, "batch_norm.weight": 0, "token_norm.weight": 1}),
        ("norm=scalenorm", {"norm.weight": 4}),
        ("norm=dyt", {"alpha": 0.5, "norm.weight": 1, "bias": 0, "embedding_gain": 4}),
        ("norm=derf", {"alpha": 0.5, "shift": 0, "embedding_gain": 4}),
        ("placement=rezero", {"gain": 0}),
        ("placement=layerscale depth=18", {"scale": 0.1}),
        ("placement=layerscale depth=24", {"scale": 1e-5}),
        ("placement=layerscale depth=25", {"scale": 1e-6}),
        ("placement=hyper", {"dynamic.weight": 0, "_scale": 0.01}),
        (
            "placement=ngpt",
            {
                "alpha.weight": 0.25,
                "qk_scale.scale.weight": 0.25,
                "ffn.scale.weight": 1,
                "logit_scale.weight": 0.25,
            },
        ),
        ("shortcut=gated", {"gate.bias": -6}),
        ("attention.qk_norm=true", {"query.weight": 1, "key.weight": 1}),
    ],
)
def test_vectors_start_at_the_stated_values(settings, values):
    state = small(settings).state_dict()
    for ending, value in values.items():
        tensors = [tensor for name, tensor in state.items() if name.endswith(ending)]
        assert tensors and all(filled_with(tensor, value) for tensor in tensors), ending


@pytest.mark.parametrize(("depth", "alpha", "beta"), [(12, 2.2134, 0.3195), (48, 3.1302, 0.2259)])
def test_deepnorm_constants(depth, alpha, beta):
    placement = small("placement=deep", f"depth={depth}").placement
    assert (placement.alpha, placement.beta) == pytest.approx((alpha, beta), abs=1e-4)


def test_admin_constant():
    assert small("placement=admin depth=12").placement.omega == pytest.approx(2.6013, abs=1e-4)


def test_no_two_matrices_start_alike():
    model = small("shortcut=gated activation=swiglu")
    matrices = [m for _, m in model.matrices()] + [p for n, p in model.named_parameters() if "gate.w" in n]
    for first, second in itertools.combinations(matrices, 2):
        assert torch.cosine_similarity(first.flatten()[:128], second.flatten()[:128], dim=0).abs() < 0.5


def test_methods_with_one_seed_share_their_weights_and_leave_the_generator_alone():
    state = torch.get_rng_state()
    plain, other = small(), small("placement=post norm=rmsnorm shortcut=gated depth=4")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(plain.blocks[2].ffn.up.weight, other.blocks[2].ffn.up.weight)
    assert torch.equal(plain.head.weight, other.head.weight)
    assert not torch.equal(plain.head.weight, small("seed=1").head.weight)


@pytest.mark.parametrize(
    ("placement", "norms"),
    [
        ("post", 6),
        ("deep", 6),
        ("pre", 7),
        ("sandwich", 13),
        ("subln", 13),
        ("keel", 11),
        ("rezero", 0),
        ("ngpt", 0),
    ],
)
def test_number_of_norms_in_three_blocks(placement, norms):
    assert sum(isinstance(module, Norm) for module in small(f"placement={placement}").modules()) == norms


def test_hyper_connections_start_as_pre_ln():
    hyper, pre = small("placement=hyper norm.eps=1e-12"), small("norm.eps=1e-12")
    pre.load_state_dict(hyper.state_dict(), strict=False)
    torch.testing.assert_close(hyper(*batch()), pre(*batch()))
    reads = [link.static[:, 0] for block in hyper.blocks for link in (block.attn_link, block.ffn_link)]
    assert torch.equal(torch.stack(reads), torch.eye(4)[[0, 1, 2, 3, 0, 1]])


def test_size_base_is_the_classic_encoder():
    model = build_model(["size=base", "placement=post"], vocab_size=10)
    classic = torch.nn.TransformerEncoderLayer(512, 8, 2048, device="meta")
    assert (len(model.blocks), model.config.heads, model.config.dropout) == (6, 8, 0.1)
    assert sum(p.numel() for p in model.blocks[0].parameters()) == sum(
        p.numel() for p in classic.parameters()
    )
