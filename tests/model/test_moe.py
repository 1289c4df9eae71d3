"""The mixture of experts against transformers' classes, and its losses and bias rule in a real step."""

import copy
import math

import pytest
import torch

import normlab
from methods import batch, scrambled, small
from normlab.errors import Refused
from normlab.model.declared import layout_of
from stepping import plain_loss, set_up, take
from stored_runs import train
from support import QUICK, configure

SWIGLU = "ffn=moe activation=swiglu bias=false depth=1"
PEER = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}


def layer(settings):
    return scrambled(small(f"{SWIGLU} {settings}")).float().blocks[0].ffn


def copy_experts(ours, theirs):
    """Returns the shared experts' value, gate and output matrices. transformers has the gate first."""
    value, gate = ours.up.weight.detach().view(ours.copies, 2, 32, 16).unbind(1)
    down = ours.down.weight.detach().view(ours.copies, 16, 32)
    theirs.experts.load_state_dict({"gate_up_proj": torch.cat([gate, value], 1)[:8], "down_proj": down[:8]})
    theirs.gate.weight.data.copy_(ours.router.linear.weight)
    return value[8:].flatten(0, 1), gate[8:].flatten(0, 1), down[8:].transpose(0, 1).flatten(1)


def assert_same_layer(ours, theirs):
    x = torch.randn(3, 7, 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
    results = [
        (y, *torch.autograd.grad(y.sin().sum(), [x, router]))
        for y, router in ((ours(x)[0], ours.router.linear.weight), (theirs(x), theirs.gate.weight))
    ]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("renormalise", [False, True])
def test_it_equals_olmoe(renormalise):
    olmoe = pytest.importorskip("transformers.models.olmoe.modeling_olmoe")
    config = olmoe.OlmoeConfig(
        **PEER,
        intermediate_size=32,
        num_experts=8,
        norm_topk_prob=renormalise,
        experts_implementation="eager",
    )
    ours, theirs = layer(f"ffn.renormalise={renormalise}"), olmoe.OlmoeSparseMoeBlock(config)
    copy_experts(ours, theirs)
    assert_same_layer(ours, theirs)


def test_it_equals_deepseek_v3():
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    config = deepseek.DeepseekV3Config(
        **PEER,
        **{"moe_intermediate_size": 32, "n_routed_experts": 8, "n_shared_experts": 2},
        **{"n_group": 1, "topk_group": 1, "experts_implementation": "eager"},
    )
    ours = layer("ffn.scores=sigmoid ffn.renormalise=true ffn.scale=2.5 ffn.shared=2 ffn.balance=bias")
    theirs = deepseek.DeepseekV3MoE(config)
    names = ("up_proj.weight", "gate_proj.weight", "down_proj.weight")
    theirs.shared_experts.load_state_dict(dict(zip(names, copy_experts(ours, theirs), strict=True)))
    for bias in (ours.router.bias, theirs.gate.e_score_correction_bias):
        bias.copy_(torch.linspace(-0.3, 0.3, 8))
    assert_same_layer(ours, theirs)


def router_logits(model):
    seen = []
    for block in model.blocks:
        block.ffn.router.linear.register_forward_hook(lambda _, __, logits: seen.append(logits))
    return seen


def test_the_losses_are_transformers_for_each_sequence_and_layer():
    balance = pytest.importorskip("transformers.models.olmoe.modeling_olmoe").load_balancing_loss_func
    from transformers.models.switch_transformers.modeling_switch_transformers import router_z_loss_func

    model, (tokens, real) = scrambled(small("ffn=moe ffn.z_loss=0.003")).float(), batch(padded=True)
    seen = router_logits(model)
    model(tokens, real)
    # Their balance loss is k under even loads.
    expected = sum(
        length * (0.01 * balance((row[:length],), 8, 2) / 2 + 0.003 * router_z_loss_func(row[None, :length]))
        for logits in seen
        for row, length in zip(logits, real.sum(1).tolist(), strict=True)
    ) / (real.sum() * len(seen))
    router = model.blocks[0].ffn.router.linear.weight
    ours, theirs = (
        (loss, torch.autograd.grad(loss, router, retain_graph=True))
        for loss in (model.auxiliary_loss, expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-8)
    assert copy.deepcopy(model).auxiliary_loss == 0


@pytest.mark.parametrize("more", ["accumulate=1", "accumulate=4 recompute=true"])
def test_a_step_minimises_them_too_and_reports_the_loss_without_them(more):
    stepper, batches = set_up("ffn=moe", "ffn.balance_weight=3", "data.packed=false", *more.split())
    plain = copy.deepcopy(stepper.model)
    lengths = []
    for weight in (1, 0):
        loss, _ = plain_loss(plain, batches.train(1), [])
        gradients = torch.autograd.grad(loss + weight * plain.auxiliary_loss, list(plain.parameters()))
        lengths.append(torch.nn.utils.get_total_norm(gradients).item())
    with_them, without = lengths
    metrics, _ = take(stepper, batches)
    assert (metrics["loss"], metrics["grad_norm"]) == pytest.approx((loss.item(), with_them), rel=1e-4)
    assert with_them != pytest.approx(without, rel=1e-2)


@pytest.mark.parametrize("more", ["accumulate=1", "accumulate=4 recompute=true"])
def test_the_bias_moves_once_a_step_against_the_loads_of_real_tokens(more):
    stepper, batches = set_up("ffn=moe", "ffn.balance=bias", "data.packed=false", *more.split())
    plain, data = copy.deepcopy(stepper.model), batches.train(1)
    seen = router_logits(plain)
    plain_loss(plain, data, [])
    take(stepper, batches)
    for block, logits in zip(stepper.model.blocks, seen, strict=True):
        loads = logits[torch.from_numpy(data.real)].topk(2).indices.flatten().bincount(minlength=8).float()
        torch.testing.assert_close(block.ffn.router.bias, 1e-3 * (loads.mean() - loads).sign())
        assert not block.ffn.router.loads.any()


def test_muon_takes_each_expert_as_a_matrix():
    settings = [
        "ffn=moe",
        "ffn.experts=3",
        "activation=swiglu",
        "optimizer=muon",
        "weight_decay=0",
        "warmup=0",
    ]
    stepper, batches = set_up("recipe=classic", "lr=0.01", "clip=0", *settings)
    ffn, plain = stepper.model.blocks[0].ffn, copy.deepcopy(stepper.model)
    (plain_loss(plain, batches.train(1), [])[0] + plain.auxiliary_loss).backward()
    gradients = [
        m.cut(m.parameter.grad) for m in layout_of(plain).blocks[0].matrices if m.role.startswith("ffn")
    ]
    expected = [torch.nn.Parameter(matrix.clone()) for _, matrix in ffn.matrices()]
    before = [matrix.detach().clone() for matrix in expected]
    for matrix, gradient in zip(expected, gradients, strict=True):
        matrix.grad = gradient
    torch.optim.Muon(expected, lr=0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw").step()
    take(stepper, batches)
    assert len(expected) == 9
    for (_, ours), theirs, start in zip(ffn.matrices(), expected, before, strict=True):
        # PyTorch's iteration is in bfloat16.
        assert (ours - theirs).norm() < 0.1 * (theirs - start).norm()


def test_the_columns_show_a_router_that_has_collapsed():
    stepper, batches = set_up("ffn=moe", "ffn.balance=bias", "data.packed=false")
    router = stepper.model.blocks[1].ffn.router
    router.bias[:2], router.linear.weight.data[:] = 1, 0
    details = stepper(1, batches.train(1)).details
    found = [details[name].tolist() for name in ("expert_load_max", "experts_idle", "router_entropy")]
    assert [column[1] for column in found] == pytest.approx([8 / 2, 6, math.log(8)])
    assert 1 < found[0][0] < 4 and found[1][0] < 6 and 0 < found[2][0] < math.log(8)


def test_a_branch_goes_on_with_the_bias(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["ffn=moe", "ffn.balance=bias", "ffn.bias_rate=0.05", "steps=6", "checkpoint.every=3"]
    [whole] = train(*QUICK, *settings, "out=runs")
    [again] = train(f"resume={whole.path}", "resume_step=3")
    first, second = (normlab.load_model(run.path).state_dict() for run in (whole, again))
    assert first["blocks.0.ffn.router.bias"].any()
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("ffn.top_k=9", "more than ffn.experts=8"),
        ("ffn.top_k=1 ffn.renormalise=true", "never learn"),
        ("ffn.bias_rate=0.1", "no effect: it needs ffn.balance=bias"),
        ("ffn.balance=none ffn.balance_weight=0.1", "no effect: it needs ffn.balance=loss"),
    ],
)
def test_settings_without_meaning_are_refused(settings, words):
    with pytest.raises(Refused, match=words):
        configure("ffn=moe", *settings.split())
