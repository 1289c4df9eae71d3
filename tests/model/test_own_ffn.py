"""A user's own FFN is treated like the dense one, under every placement."""

import pytest
import torch

import normlab
from methods import SHIPPED, SMALL, VOCAB, batch, scrambled, small
from normlab.errors import Refused
from normlab.kernels import library
from normlab.kernels.swap import accelerate
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.trainer.launch import launch
from normlab.trainer.limits import counted
from support import QUICK, configure


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs" / "ffn").mkdir(parents=True)

    def build(target, *settings):
        (tmp_path / "configs" / "ffn" / "mine.yaml").write_text(f"_target_: own_methods.{target}")
        return Encoder(configure(*SMALL, "ffn=mine", *settings), VOCAB)

    return build


def roles_of(model):
    roles = layout_of(model).roles
    return {name: roles[parameter] for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("placement", [choice for choice in SHIPPED if choice.startswith("placement=")])
def test_own_swiglu_has_the_init_roles_and_logits_of_the_shipped_one(own, placement):
    mine, shipped = own("OwnSwiGLU", placement), small(placement, "activation=swiglu")
    torch.testing.assert_close(mine.state_dict(), shipped.state_dict(), rtol=0, atol=0)
    assert roles_of(mine) == roles_of(shipped)
    torch.testing.assert_close(scrambled(mine)(*batch(True)), scrambled(shipped)(*batch(True)))


def test_an_own_forward_keeps_the_placements_outer_norm_and_its_layers_are_matrices(own):
    model = own("Bypassed", "placement=sandwich")
    model(*batch()).square().sum().backward()
    assert model.blocks[0].ffn.outer_norm.weight.grad.any()
    role = roles_of(model)["blocks.0.ffn.narrow.weight"]
    assert (role.kind, role.matrices, model.blocks[0].ffn.narrow.weight.shape) == ("own_matrix", 1, (4, 16))


def test_a_subclass_never_gets_the_dense_kernel(own):
    try:
        kernels = library.load()
    except library.Unavailable as reason:
        pytest.skip(str(reason))
    model, tokens = own("Bypassed", "width=32"), batch()[0]
    expected = model(tokens)
    with library.using(kernels):
        accelerate(model)
        torch.testing.assert_close(model(tokens), expected, rtol=1e-4, atol=1e-4)


def test_folding_leaves_the_input_of_an_own_forward_as_it_is(own):
    model = scrambled(own("Bypassed", "norm=batchnorm", "placement=sandwich")).eval()
    torch.testing.assert_close(normlab.fold_norms(model)(*batch()), model(*batch()))


@pytest.mark.parametrize(
    ("target", "setting", "words"),
    [
        ("Direct", "placement=subln", r"self\.inner_norm, which placement=subln.*self\.contract"),
        ("Direct", "placement=ngpt", r"self\.scale, which placement=ngpt.*self\.expand"),
        ("Pasted", "placement=pre", r"never uses self\.up"),
        ("OwnSwiGLU", "activation=gelu", "activation=gelu has no effect.*inert"),
    ],
)
def test_what_an_ffn_leaves_unused_is_refused(own, target, setting, words):
    own("Direct", "activation=gelu")
    with pytest.raises(Refused, match=words):
        own(target, setting)


def test_the_memory_check_counts_the_real_ffn(own):
    for model in (own("OwnSwiGLU", "placement=subln", "norm=batchnorm"), small("ffn=moe ffn.shared=1")):
        assert counted(model.config, VOCAB).parameters == sum(p.numel() for p in model.parameters())


def test_a_run_is_named_after_its_ffn_and_loads_again(own):
    own("OwnSwiGLU")
    run = normlab.Run(launch(configure(*QUICK, "ffn=mine", "steps=4")).path)
    assert "ffn_mine" in run.name and run.summary["labels"]["ffn"] == "mine"
    assert type(normlab.load_model(run.path).blocks[0].ffn).__name__ == "OwnSwiGLU"
