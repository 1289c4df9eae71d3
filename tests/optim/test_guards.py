"""The spike guards and QK-clip, against their equations in float64, and in real steps."""

import copy
import math

import numpy as np
import pytest
import torch

from normlab.data import Batches, load_corpus
from normlab.model import factory
from normlab.optim.clipping import GUARDS
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from support import QUICK, configure

CPU = torch.device("cpu")


def history(seed, steps=300):
    """Losses and gradient norms with spikes of many sizes."""
    random = np.random.default_rng(seed)
    values = np.array([3.0, 0.6]) * (1 + 0.05 * random.standard_normal((steps, 2)))
    values *= 1 + (random.random((steps, 2)) < 0.02) * random.exponential(2, (steps, 2))
    return values.astype(np.float32).astype(np.float64)


def decisions(name, values, clip=1.0):
    guard = GUARDS[name](configure(f"clip={clip}"), CPU)
    return [guard(*torch.tensor(pair, dtype=torch.float32)) for pair in values]


@pytest.mark.parametrize("seed", range(4))
def test_skip_equals_its_equation(seed):
    values, expected = history(seed), []
    for step, now in enumerate(values):
        past = values[max(0, step - 128) : step]
        expected.append(step + 1 >= 64 and bool((now > past.mean(0) + 6 * past.std(0, ddof=1)).any()))
    assert any(expected)
    assert [bool(decision.skip) for decision in decisions("skip", values)] == expected


@pytest.mark.parametrize(("seed", "clip"), [(0, 1.0), (1, 1.0), (2, 0), (3, 0.5)])
def test_zclip_equals_its_equation(seed, clip):
    norms = history(seed)[:, 1]
    mean, variance, kept = norms[:25].mean(), norms[:25].var(), list(norms[:25])
    for norm in norms[25:]:
        z = (norm - mean) / (math.sqrt(variance) + 1e-6)
        kept.append(mean + 2.5**2 * math.sqrt(variance) / z if z > 2.5 else norm)
        mean = 0.97 * mean + 0.03 * kept[-1]
        variance = 0.97 * variance + 0.03 * (kept[-1] - mean) ** 2
    found = decisions("zclip", history(seed), clip)
    assert (kept < norms).sum() > 2
    np.testing.assert_allclose([one.record["zclip_factor"] for one in found], kept / norms, rtol=1e-4)
    np.testing.assert_allclose(
        [one.factor for one in found], np.minimum(kept, clip or np.inf) / norms, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["skip", "zclip"])
def test_a_gradient_that_is_not_finite_leaves_the_statistics_alone(name):
    values = history(0)
    spoilt = decisions(name, np.insert(values, 100, [3.0, math.nan], axis=0))
    assert name == "zclip" or spoilt[100].skip
    del spoilt[100]
    assert [one.record for one in spoilt] == [one.record for one in decisions(name, values)]


def set_up(*overrides):
    config = configure(*QUICK, "steps=200", "warmup=0", *overrides)
    corpus = load_corpus(config)
    return Stepper(factory.build(config, corpus.vocab_size), config, World(CPU)), Batches(corpus, config)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_skipped_step_moves_neither_weights_nor_state(optimizer):
    stepper, batches = set_up("spike_guard=skip", f"optimizer={optimizer}", "independent_decay=true")
    stepper(1, batches.train(1))
    stepper.guard.state["window"][:] = torch.tensor([0.1, 0.1])
    before = copy.deepcopy([stepper.model.state_dict(), stepper.optimizer.state()])
    assert stepper(2, batches.train(2)).occasional["spike_skipped"] == 1
    torch.testing.assert_close(
        [stepper.model.state_dict(), stepper.optimizer.state()], before, atol=0, rtol=0
    )


def test_zclip_scales_the_gradient_that_the_optimiser_gets():
    stepper, batches = set_up("spike_guard=zclip", "clip=0")
    stepper.guard.state["count_mean_variance"] = torch.tensor([25, 0.01, 1e-8])
    stepper(1, batches.train(1))
    assert torch.cat(stepper.optimizer.gradients).norm().item() == pytest.approx(0.01, rel=1e-3)


def largest_logits(attention, x, real, causal):
    """[heads], in float64, for a model without rotations."""
    weight, bias = attention.qkv.weight.double(), attention.qkv.bias.double()
    q, k, _ = (x.double() @ weight.T + bias).unflatten(-1, (3, attention.heads, -1)).permute(2, 3, 0, 1, 4)
    seen = real[:, :, None] & real[:, None, :]
    logits = (q @ k.mT / math.sqrt(q.shape[-1])).where(seen.tril() if causal else seen, -math.inf)
    return logits.flatten(1).amax(1).detach()


@pytest.mark.parametrize(
    "settings",
    ["accumulate=2", "objective=clm recompute=true", "data.packed=false seq_len=96", "compile=true"],
)
def test_qk_clip_brings_each_head_to_the_limit_on_the_same_input(settings, monkeypatch):
    monkeypatch.setattr(machine, "COMPILE_BACKEND", "aot_eager")
    # Without steps of the optimiser, only the clip changes the weights.
    stepper, batches = set_up("qk_clip=4", "heads=4", "positions=learned", "lr=1e-30", *settings.split())
    model, causal, clipped = stepper.model, "clm" in settings, 0
    for step in range(1, 21):
        batch, inputs = batches.train(step), []
        tokens = torch.from_numpy(batch.inputs)
        real = torch.ones_like(tokens).bool() if batch.real is None else torch.from_numpy(batch.real)
        with machine.measuring(stepper.config, CPU):
            flow = model.eval().embed(tokens, real)
            for block in model.blocks:
                block.attn.qkv.weight.mul_(1.03)
                block.attn.qkv.bias.add_(0.01)
                inputs.append(block.attn_link.norm(flow.stream))
                flow = model.through(block, flow)
        model.train()

        def measure(inputs=inputs, real=real):
            pairs = zip(model.blocks, inputs, strict=True)
            return torch.stack([largest_logits(block.attn, x, real, causal) for block, x in pairs])

        before, values = measure(), model.blocks[0].attn.qkv.weight[32:].clone()
        record = stepper(step, batch).occasional
        torch.testing.assert_close(measure(), before.clamp(max=4), rtol=1e-5, atol=0)
        torch.testing.assert_close(record["qk_clip_logit"].double(), before.amax(1), rtol=1e-5, atol=0)
        assert record["qk_clipped_heads"] == (before > 4).sum()
        assert torch.equal(model.blocks[0].attn.qkv.weight[32:], values)
        clipped += (before > 4).sum()
    assert 0 < clipped < 20 * before.numel()
