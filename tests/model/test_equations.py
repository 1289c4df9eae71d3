"""Whole models against their equations, in logits and in every gradient."""

import random

import pytest
import torch

from equations import Equations, rope
from methods import ALL_OPTIONS, OPTIONS, PINNED, SHIPPED, VARIANTS, batch, scrambled, small, with_references
from normlab.errors import Refused
from normlab.model.norms.rmsnorm import RMSNorm
from normlab.model.positions import rotate, rotate_plainly, rotations

MORE = [
    "objective=clm",
    "objective=clm attention=realformer",
    "objective=clm attention.fused=false",
    "positions=learned activation=gelu",
    "positions=sinusoidal activation=sigmoid",
    "activation=swiglu bias=false",
    "placement=mixln depth=8",
    *(f"ffn=moe ffn.experts=3 depth=2 placement={name}" for name in ("subln", "ngpt", "sandwich")),
    "placement=ngpt positions=learned",
    "placement=ngpt positions=sinusoidal",
    "norm=dyt positions=learned",
    "shortcut=scaled shortcut.skip=0.7 shortcut.branch=0.4 placement=deep",
    "placement=attnres placement.groups=0 depth=5",
    "placement=attnres depth=5",
    "placement=denseformer placement.dilation=2 placement.period=2 depth=5",
    "placement=prores placement.warmup=40",
    "placement=olmo2 heads=4 attention.kv_heads=2 tie_embeddings=true",
    "placement=hybridnorm attention.value_residual=true heads=4 attention.kv_heads=2",
    "placement=ngpt attention.kv_heads=1 attention.gate=true",
    f"attention=realformer attention.qk_norm=true objective=clm {ALL_OPTIONS}",
]


def assert_equals_equation(model, padded):
    tokens, real = batch(padded)
    # Step 75 of 300 is halfway through PRepBN's fade.
    model.set_progress(75)
    picked = slice(None) if real is None else real
    expected = Equations(model, real, blend=0.5, step=75).logits(tokens)[picked]
    actual = model(tokens, real)[picked]
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = [
        dict(zip(names, torch.autograd.grad(logits.sin().sum(), parameters), strict=True))
        for logits in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("settings", with_references(SHIPPED + VARIANTS + OPTIONS + MORE))
def test_method_equals_its_equation(settings):
    model = scrambled(small(settings))
    if "shortcut=dropout" not in settings:
        assert_equals_equation(model, padded=False)
        assert_equals_equation(model, padded=True)
    assert_equals_equation(model.eval(), padded=True)


def test_unfused_attention_keeps_its_gradients_right_when_the_logits_have_blown_up():
    attend = small("attention.fused=false").blocks[0].attn.attend
    generator = torch.Generator().manual_seed(0)
    q, k, v = 3e4 * torch.randn(3, 4, 2, 32, 32, generator=generator)
    gradients = []
    for dtype in (torch.float32, torch.float64):
        inputs = [x.to(dtype, copy=True).requires_grad_() for x in (q, k, v)]
        gradients.append(torch.autograd.grad(attend(*inputs, None, None)[0].sum(), inputs))
    torch.testing.assert_close(*gradients, check_dtype=False)


def test_random_combinations_equal_their_equations():
    rng, tried = random.Random(0), 0
    groups = [
        [c for c in SHIPPED if c in PINNED and c.startswith(g)] for g in ("placement", "norm", "shortcut")
    ]
    while tried < 5:
        settings = [rng.choice(group) for group in groups]
        settings += [rng.choice(["attention=standard", "attention=realformer"]), "depth=2"]
        try:
            model = scrambled(small(" ".join(settings)))
        except Refused:
            continue
        assert_equals_equation(model.train("shortcut=dropout" not in settings), padded=True)
        tried += 1


def assert_same_function(ours, plain, *inputs):
    """In float32 against float64, gradients included."""
    results = []
    for function, dtype in ((ours, torch.float32), (plain, torch.float64)):
        leaves = [x.to(dtype).requires_grad_() for x in (x.clone() for x in inputs)]
        output = function(*leaves)
        direction = torch.linspace(-1, 2, output.numel(), dtype=dtype).view(output.shape)
        results.append([output, *torch.autograd.grad(output, leaves, direction)])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("size", [1e-4, 1.0, 1e6])
@pytest.mark.parametrize("strided", [False, True])
def test_rmsnorm_equals_plain_float64(size, strided):
    torch.manual_seed(0)
    norm, turn = RMSNorm(24, 1e-6), (lambda x: x.transpose(0, 2)) if strided else (lambda x: x)
    assert_same_function(
        lambda x, g: torch.func.functional_call(norm, {"weight": g}, turn(x)),
        lambda x, g: g * turn(x) / (turn(x).square().mean(-1, keepdim=True) + 1e-6).sqrt(),
        size * (torch.randn(24, 5, 24) + 0.5),
        torch.randn(24),
    )


@pytest.mark.parametrize("fast", [True, False])
def test_rope_equals_rotation_matrices(fast):
    torch.manual_seed(0)
    table = rotations(9, 2, 8, 100.0, torch.float32, torch.device("cpu"))
    assert_same_function(
        lambda x: rotate(x, table) if fast else rotate_plainly(x.unflatten(-1, (-1, 2)), table).flatten(-2),
        lambda x: torch.stack([rope(x[:, :, 0], 100), rope(x[:, :, 1], 100), x[:, :, 2]], 2),
        torch.randn(2, 9, 3, 2, 8),
    )
