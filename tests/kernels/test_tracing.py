"""A user's code gives the same with kernels as on PyTorch in float64, whether or not it can be traced."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import normlab
from methods import VOCAB, scrambled, small
from normlab.kernels.stateless import is_stateless
from normlab.kernels.swap import accelerate
from normlab.model.attentions.base import Attention

WIDTH, EPS = 64, 1e-6


class Formula(normlab.Norm):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.gain, self.scalar = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(1))
        self.head_gain, self.matrix = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(WIDTH, 32))
        self.down, self.up = nn.Linear(WIDTH, 16), nn.Linear(16, WIDTH, bias=False)
        self.register_buffer("share", torch.zeros(1))

    def forward(self, x):
        return self.formula(self, x)

    def set_progress(self, steps_done, steps):
        self.share.fill_(steps_done / steps)


def assert_same_over_steps(module, scale=1.0, steps=3):
    exact = scrambled(module)
    single = copy.deepcopy(exact).float()
    accelerate(single)
    generator = torch.Generator().manual_seed(0)
    for step in range(steps):
        x, found = scale * torch.randn(3, 23, WIDTH, generator=generator), []
        for one, dtype in ((single, torch.float32), (exact, torch.float64)):
            random.seed(step), torch.manual_seed(step)
            one.zero_grad(), one.set_progress(step, steps)
            y = one(given := x.to(dtype, copy=True).requires_grad_())
            y.backward(torch.arange(y.numel()).view(y.shape).sin().to(dtype))
            tensors = {"x": given} | dict(one.named_parameters())
            found.append({"y": y.detach()} | {n: p.grad for n, p in tensors.items() if p.grad is not None})
            with torch.no_grad():
                for parameter in one.parameters():
                    parameter.mul_(0.9)
        assert found[0].keys() == found[1].keys()
        for name, value in found[1].items():
            assert (found[0][name] - value).norm() <= 1e-4 * value.norm(), (step, name)


def heads(x):
    return x.unflatten(-1, (4, 16))


def gated(m, x):
    y = m.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPS)
    return y * torch.sigmoid(m.up(F.silu(m.down(y))))


def clamped_swiglu(m, x):
    value, gate = x.chunk(2, dim=-1)
    m.record("clamped_share", value.abs() > 1)
    gate = gate.clamp(max=1)
    return (value.clamp(-1, 1) + 1) * gate * torch.sigmoid(1.702 * gate)


TRACED = [
    gated,
    clamped_swiglu,
    lambda m, x: m.gain * x / (x.abs().mean(-1, keepdim=True) + EPS),
    lambda m, x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, unbiased=False) + EPS).sqrt(),
    lambda m, x: x / x.std(dim=-1, keepdim=True) + x / x.var(-1, keepdim=True, correction=0) ** 0.5,
    lambda m, x: m.scalar * x / x.norm(dim=-1, keepdim=True).clamp_min(8),
    lambda m, x: F.normalize(heads(x), dim=-1, eps=4) * m.head_gain,
    lambda m, x: F.layer_norm(heads(x), (16,), m.head_gain, m.head_gain).flatten(2),
    lambda m, x: F.rms_norm(x, (WIDTH,), eps=EPS) - m.gain,
    lambda m, x: m.gain - torch.add(-x, x.square(), alpha=0.5) + (2 - x) / 3,
    lambda m, x: m.gain / (x * x + 1) + x.sum(-1, keepdim=True) * m.gain,
    lambda m, x: torch.tanh(m.scalar.exp() * x) + F.relu(x) ** 2 + F.silu(x),
    lambda m, x: x - F.softplus(m.gain) * x.detach(),
    lambda m, x: m.gain * x.detach(),
    lambda m, x: m.share * x + (1 - m.share) * torch.tanh(x),
    lambda m, x: x.view(-1, WIDTH) @ m.matrix,
    lambda m, x: heads(x).repeat_interleave(2, dim=2),
    lambda m, x: x.chunk(2, -1)[1].chunk(2, -1)[0] * x.chunk(4, -1)[2] + m.down(x),
    lambda m, x: x.chunk(2, -1)[0],
    lambda m, x: heads(x).unbind(2)[1] * heads(x).unbind(2)[1],
    lambda m, x: torch.stack([x, 2 * x])[1].type_as(x).contiguous(),
]


@pytest.mark.parametrize("formula", TRACED)
def test_a_traced_formula_agrees_with_float64(formula, calls):
    assert_same_over_steps(Formula(formula))
    assert calls == {"Formula"}


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 0.2, 30])
@pytest.mark.parametrize("formula", [torch.tanh, torch.sigmoid, torch.erf, F.silu, F.gelu])
def test_squashing_functions_keep_their_relative_precision_at_any_scale(formula, scale, calls):
    assert_same_over_steps(Formula(lambda m, x: formula(x)), scale, steps=1)
    assert calls == {"Formula"}


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def without_gradient(m, x):
    with torch.no_grad():
        size = x.abs().mean(-1, keepdim=True)
    return x / size


def counts_in_a_buffer(m, x):
    m.share.add_(1)
    return m.share * x.sin()


def in_place(m, x):
    y = 2 * x
    y += x
    return y


@pytest.mark.parametrize(
    "formula",
    [
        without_gradient,
        counts_in_a_buffer,
        in_place,
        lambda m, x: Reversal.apply(x) * m.gain,
        lambda m, x: x * float(m.share + 1),
        lambda m, x: 2 * x if m.share > 0.5 else x * m.gain,
        lambda m, x: F.rms_norm(x, (WIDTH,), eps=m.share[0]),
        lambda m, x: x * torch.rand(1),
        lambda m, x: (x > 0).float() * x,
        lambda m, x: x * random.random(),
        lambda m, x: x - x.mean(1, keepdim=True),
        lambda m, x: x.mean(-1, keepdim=True),
        lambda m, x: x.view(3, WIDTH, 23) * 2,
        lambda m, x: x.unflatten(-1, (8, 8)) / x.unflatten(-1, (8, 8)).norm(dim=-1, keepdim=True),
        lambda m, x: x * m.gain[:23, None],
        lambda m, x: torch.div(x, 0.5, rounding_mode="floor") + x,
    ],
)
def test_what_a_program_would_get_wrong_runs_on_pytorch(formula, calls):
    assert_same_over_steps(Formula(formula))
    assert not calls


class FollowsAFloat(Formula):
    def set_progress(self, steps_done, steps):
        self.factor = 1.0 + steps_done


class FollowsAList(Formula):
    def __init__(self, formula):
        super().__init__(formula)
        self.seen = []

    def set_progress(self, steps_done, steps):
        self.seen.append(steps_done)


class SetsOurNorm(Formula):
    def __init__(self, formula):
        super().__init__(formula)
        self.inner = small(f"width={WIDTH} norm=rmsnorm").blocks[0].attn_link.norm

    def set_progress(self, steps_done, steps):
        self.inner.eps = float(steps_done)


class Freezes(Formula):
    def set_progress(self, steps_done, steps):
        self.gain.requires_grad_(steps_done != 1)


def counts_its_calls(m, x):
    m.count = getattr(m, "count", 0) + 1
    return m.count * x


@pytest.mark.parametrize(
    ("kind", "formula", "traced"),
    [
        (FollowsAFloat, lambda m, x: m.factor * x, set()),
        (FollowsAList, lambda m, x: len(m.seen) * x, set()),
        (Formula, counts_its_calls, set()),
        (SetsOurNorm, lambda m, x: m.inner(x), {"RMSNorm"}),
        (Freezes, lambda m, x: m.gain * x, {"Freezes"}),
    ],
)
def test_a_method_may_change_its_state_between_steps(kind, formula, traced, calls):
    assert_same_over_steps(kind(formula))
    assert calls == traced


def test_each_mode_of_a_part_has_its_own_trace(calls):
    norm, x = Formula(lambda m, x: (2 if m.up.training else 3) * x), torch.ones(2, WIDTH)
    accelerate(norm)
    assert norm(x).unique() == 2
    norm.up.eval()
    assert norm(x).unique() == 3
    assert calls == {"Formula"}


def test_hooks_on_parts_and_on_parameters_still_run(calls):
    norm, x, seen = Formula(gated), torch.randn(2, WIDTH), []
    norm.gain.register_hook(torch.zeros_like)
    accelerate(norm)
    norm(x).sum().backward()
    assert calls == {"Formula"} and not norm.gain.grad.any() and norm.up.weight.grad.any()
    norm.down.register_forward_hook(lambda module, inputs, output: seen.append(output.shape))
    norm(x)
    assert seen == [(2, 16)]


def test_a_gradient_that_a_method_takes_for_itself_leaves_the_parameters_gradients_alone(calls):
    norm, x = Formula(gated), torch.randn(2, WIDTH, requires_grad=True)
    accelerate(norm)
    torch.autograd.grad(norm(x).sum(), x)
    assert calls == {"Formula"} and all(parameter.grad is None for parameter in norm.parameters())


class PassesADict(Attention):
    def inputs(self, q, k, v, x, kept):
        return q, k, v if kept is None else v + kept["values"], {"values": v}


def test_an_attention_may_pass_anything_up(calls):
    model = small("width=32 heads=2 attention.value_residual=true")
    for block in model.blocks:
        block.attn.value_residual.__class__ = PassesADict
    tokens = torch.randint(VOCAB, (2, 5))
    expected = model(tokens)
    accelerate(model)
    torch.testing.assert_close(model(tokens), expected, rtol=1e-4, atol=1e-4)
    assert is_stateless(model) and "heads" in calls
