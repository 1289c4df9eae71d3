"""Steps whose attention logits are too large for the fused kernel."""

import copy

import numpy as np
import pytest
import torch

from normlab import Run
from normlab.judge import explain
from normlab.trainer import exact_attention, machine
from normlab.trainer.launch import launch
from stepping import length, plain_loss, set_up, take
from support import QUICK, configure


def with_huge_logits(*overrides):
    stepper, batches = set_up("width=64", "probe.every=0", *overrides)
    with torch.no_grad():
        stepper.model.blocks[1].attn.qkv.weight[:128] *= 3e4
    return stepper, batches


@pytest.mark.parametrize(
    ("overrides", "threads"),
    [
        ("objective=clm", 1),
        ("data.packed=false", 2),
        ("accumulate=2", 1),
        ("recompute=true", 1),
        ("compile=true", 1),
        ("precision=bf16", 1),
    ],
)
def test_the_gradient_is_the_models_own_at_huge_logits(overrides, threads, monkeypatch):
    monkeypatch.setattr(machine, "COMPILE_BACKEND", "aot_eager")
    plain = [overrides] * overrides.startswith(("objective", "data"))
    model, batches = with_huge_logits(*plain, "attention.fused=false")
    model = copy.deepcopy(model.model).double()
    plain_loss(model, batches.train(1), [])[0].backward()
    with machine.cpu_for_training(threads):
        scalars, _ = take(*with_huge_logits(overrides))
    tolerance = 0.1 if "bf16" in overrides else 1e-3
    assert scalars["grad_norm"] == pytest.approx(length(model.parameters()), rel=tolerance)


def test_a_step_taken_again_draws_the_same_masks_and_counts_once(monkeypatch):
    def stepped(limit):
        monkeypatch.setattr(exact_attention, "LARGEST_FUSED_LOGIT", limit)
        stepper, batches = set_up("norm=batchnorm", "shortcut=dropout")
        measured = stepper(1, batches.train(1))
        assert ("exact_attention" in measured.occasional) == (limit == 0)
        return measured.metrics, measured.layers, dict(stepper.model.named_buffers())

    torch.testing.assert_close(stepped(0), stepped(1e4))


@pytest.mark.parametrize("kernels", [False, True])
def test_a_stack_without_norms_is_not_blamed_for_the_kernel(kernels, tmp_path, c_compiler):
    settings = [
        *QUICK,
        "recipe=classic",
        "norm=none",
        "clip=0",
        "depth=12",
        "lr=0.05",
        "width=32",
        "steps=20",
        "warmup=16",
    ]
    run = Run(launch(configure(*settings, f"kernels={kernels}", f"out={tmp_path}")).path)
    assert run.last_step == 20 and np.isfinite(run.series("grad_norm")[1]).all()
    assert not {"non_finite", "vanishing"} & {finding["kind"] for finding in run.summary["findings"]}
    assert ["taken again on the exact path" in note for note in explain(run).notes] == [True] * (not kernels)


def test_on_a_gpu_steps_are_checked_once_a_transfer_has_shown_large_logits(monkeypatch):
    monkeypatch.setattr(exact_attention, "_waits_for_free", lambda device: False)
    stepper, batches = set_up("width=64", "probe.every=0", "lr=1e-9")
    weights, taken_again, missed = stepper.model.blocks[1].attn.qkv.weight.detach()[:128], [], []
    start = weights.clone()
    # The logits grow with the square of the factor. A transfer follows each step.
    for step, factor in enumerate([300, 1, 1, 300, 300, 1, 20, 300], 1):
        weights.copy_(start * factor)
        taken_again += [step] * ("exact_attention" in stepper(step, batches.train(step)).occasional)
        missed += [step] * stepper.exact.at_transfer()
    assert (taken_again, missed) == ([1, 5, 8], [4])
