"""Parametrisations and depth-scaled inits, against their papers' tables."""

import math
import sys

import pytest
import torch

from methods import SHIPPED, VOCAB, batch, small, with_references
from normlab.errors import Refused
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.optim.groups import groups
from support import configure

BASE = "parametrization.base_width=8 parametrization.base_depth=2"


def table(settings):
    """(rate, decay, eps) by kind and place."""
    model = small(f"width=32 depth=8 {settings}")
    found = groups(layout_of(model), model.config, model.config.optimizer.about.optimizer)
    return {(g.role.kind, g.role.in_block, g.role.on_stream): tuple(vars(g.scaling).values()) for g in found}


@pytest.mark.parametrize(("name", "a"), [("completep", 1), ("depth_mup", 0.5), ("stream_aware", 1)])
def test_rates_decays_and_eps_are_those_of_the_completep_paper(name, a):
    w = m = 4
    found = table(f"parametrization={name} {BASE}")
    for kind in ("qkv", "out", "ffn_in", "ffn_out"):
        assert found[kind, True, False] == pytest.approx((m ** (a - 1) / w, w, m**-a / w))
    for kind in ("norm", "bias"):
        assert found[kind, True, False] == pytest.approx((m ** (a - 1), 1, m**-a / w))
    for kind in ("embedding", "norm", "head"):
        assert found[kind, False, False] == pytest.approx((1, 1, 1 / w))


def test_a_normed_stream_slows_its_norms_most():
    found = table(f"parametrization=stream_aware placement=keel {BASE} parametrization.full_rate_depth=2")
    assert [found[key][0] for key in [("norm", True, True), ("norm", True, False), ("out", True, False)]] == [
        1 / 4,
        1 / 2,
        1 / 8,
    ]


@pytest.mark.parametrize(("name", "a"), [("mup", 0), ("depth_mup", 0.5), ("completep", 1)])
def test_the_forward_pass_is_the_standard_one_with_the_papers_multipliers(name, a):
    settings = "width=32 depth=8 bias=false "
    model = small(settings + f"parametrization={name} {BASE if a else BASE.split()[0]}").double()
    plain = small(settings).double()
    plain.load_state_dict(model.state_dict())
    with torch.no_grad():
        plain.head.weight /= 4
        for block in plain.blocks:
            # The logits are q.k / d_h, times the root of the base model's d_h.
            block.attn.qkv.weight[:32] *= math.sqrt(4) / 16 * math.sqrt(16)
            block.attn.out.weight *= 4**-a
            block.ffn.down.weight *= 4**-a
    torch.testing.assert_close(model(batch()[0]), plain(batch()[0]))


@pytest.mark.parametrize("name", ["mup", "depth_mup", "completep", "stream_aware"])
def test_the_base_model_is_the_standard_one(name):
    ours, plain = (
        Encoder(configure("depth=2", "init=xavier", *more), VOCAB)
        for more in ([f"parametrization={name}"], [])
    )
    assert torch.equal(ours(batch()[0]), plain(batch()[0]))


def stds(settings):
    model = Encoder(configure("recipe=classic", "width=256", "depth=4", *settings.split()), 300)
    found = {role: matrix.std().item() for role, matrix in model.blocks[3].matrices()}
    return found | {"head": model.head.weight.std().item(), "embedding": model.embedding.weight.std().item()}


SQUARE, WIDE, HEAD = math.sqrt(2 / 512), math.sqrt(2 / 1280), math.sqrt(2 / 556)
T_ENCODER, T_DECODER = 0.67 / 4**0.25, 36**-0.25


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("init=normal parametrization=mup", {"query": 0.01, "ffn_out": 0.01, "head": 0.02, "embedding": 1}),
        ("parametrization=mup", {"query": SQUARE, "ffn_in": WIDE, "head": math.sqrt(2 / 364)}),
        (
            "init=gpt2",
            {"value": 0.02, "ffn_in": 0.02, "out": 0.02 / 8**0.5, "ffn_out": 0.02 / 8**0.5, "head": 0.02},
        ),
        ("init=ds_init", {"query": SQUARE / 2, "ffn_out": WIDE / 2, "head": HEAD, "embedding": 1}),
        (
            "init=t_fixup",
            {"key": SQUARE, "value": SQUARE * T_ENCODER, "ffn_in": WIDE * T_ENCODER, "embedding": T_DECODER},
        ),
        (
            "init=t_fixup objective=clm",
            {"query": SQUARE, "out": SQUARE * T_DECODER, "ffn_out": WIDE * T_DECODER},
        ),
    ],
)
def test_initial_stds(settings, expected):
    found = stds(settings)
    assert {role: found[role] for role in expected} == pytest.approx(expected, rel=0.02)


# Of three blocks. Mix-LN has its Post-LN blocks only from depth 4, and Keel's first attention is Pre-LN.
ON_THE_STREAM = {"post": 6, "deep": 6, "admin": 6, "resi_dual": 6, "keel": 5}
ON_THE_STREAM |= {"hybridnorm": 3, "spannorm": 3, "siamesenorm": 6}


@pytest.mark.parametrize(
    "choice", [*with_references(SHIPPED), "placement=mixln depth=8", "placement=post norm=none"]
)
def test_norms_on_the_stream_are_found_by_following_the_model(choice):
    model = small(choice)
    before = torch.get_rng_state(), {name: value.clone() for name, value in model.state_dict().items()}
    expected = 4 if "depth=8" in choice else ON_THE_STREAM.get(choice.removeprefix("placement="), 0)
    assert len(model.stream_norms) == expected
    torch.testing.assert_close((torch.get_rng_state(), model.state_dict()), before, atol=0, rtol=0)
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("parametrization=completep placement=deep", "passes through norms"),
        ("parametrization=depth_mup placement=mixln depth=8", "passes through norms"),
        ("parametrization=mup placement=ngpt", "unit length"),
        ("parametrization=completep init=gpt2", "already shrinks"),
        ("parametrization=mup parametrization.base_depth=4", "belongs to parametrization=completep"),
    ],
)
def test_what_no_paper_defines_is_refused(settings, cause):
    with pytest.raises(Refused, match=cause):
        small(settings)


def test_a_users_parametrisation_is_one_file_and_one_yaml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "configs" / "parametrization").mkdir(parents=True)
    (tmp_path / "configs" / "parametrization" / "halved.yaml").write_text("_target_: halving.Halved")
    (tmp_path / "halving.py").write_text(
        "import normlab\n"
        "class Halved(normlab.Parametrization):\n"
        "    def branch_scale(self, normed_stream):\n"
        "        return 0.5\n"
        "    def scaling(self, role, update, normed_stream):\n"
        "        return normlab.Scaling(lr=0.5 if role.kind == 'out' else 1)\n"
    )
    ours, theirs = (
        small("parametrization=halved"),
        small("shortcut=scaled shortcut.skip=1 shortcut.branch=0.5"),
    )
    torch.testing.assert_close(ours(batch()[0]), theirs(batch()[0]))
    assert table("parametrization=halved")["out", True, False] == (0.5, 1, 1)
