"""What a step records and does, against plain PyTorch in float64."""

import contextlib
import copy
import math

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from normlab.model import factory
from normlab.optim.schedules import learning_rate
from normlab.trainer import checkpoints, machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from stepping import length, plain_loss, set_up, take
from support import configure


@pytest.mark.parametrize(
    "overrides",
    [
        "placement=pre norm=rmsnorm",
        "placement=post objective=clm",
        "placement=deep data.packed=false seq_len=128",
    ],
)
def test_recorded_norms_match_float64_autograd(overrides):
    stepper, batches = set_up(*overrides.split(), "clip=0.001")
    take(stepper, batches)
    model, batch, streams = copy.deepcopy(stepper.model).double(), batches.train(2), []
    loss, _ = plain_loss(model, batch, streams)
    stream_gradients = torch.autograd.grad(loss, streams, retain_graph=True)
    loss.backward()
    real = slice(None) if batch.real is None else batch.real
    expected = {
        "grad_norm": [length(block.parameters()) for block in model.blocks],
        "attn_grad_norm": [length(block.attn.parameters()) for block in model.blocks],
        "ffn_grad_norm": [length(block.ffn.parameters()) for block in model.blocks],
        "norm_grad_norm": [
            length([*b.attn_link.parameters(), *b.ffn_link.parameters()]) for b in model.blocks
        ],
        "stream_grad_norm": [float(gradient.norm()) for gradient in stream_gradients],
        "stream_rms": [float(stream.detach()[real].square().mean().sqrt()) for stream in streams],
    }
    scalars, layers = take(stepper, batches, 2)
    for name, values in expected.items():
        np.testing.assert_allclose(layers[name], values, rtol=1e-5, err_msg=name)
    assert scalars["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert scalars["grad_norm"] == pytest.approx(length(model.parameters()), rel=1e-5)
    assert scalars["grad_norm"] == pytest.approx(math.hypot(scalars["outer_grad_norm"], *layers["grad_norm"]))
    assert scalars["clip_factor"] == pytest.approx(0.001 / scalars["grad_norm"])


@pytest.mark.parametrize("in_place", [True, False], ids=["as on a CPU", "as on a GPU"])
def test_training_equals_a_plain_loop(in_place):
    stepper, batches = set_up(
        "recipe=classic", "clip=0.5", "weight_decay=0.3", "z_loss=0.01", "block_lr_scale=0.5", "lr=1e-2"
    )
    stepper.optimizer.in_place = in_place
    model = copy.deepcopy(stepper.model).double()
    named = list(model.named_parameters())
    groups = [{"params": [p], "weight_decay": 0.3 * (p.ndim > 1)} for _, p in named]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    for step in range(1, 6):
        for group, (name, _) in zip(optimizer.param_groups, named, strict=True):
            group["lr"] = learning_rate(stepper.config, step) * (0.5 if name.startswith("blocks") else 1)
        loss, log_z = plain_loss(model, batches.train(step), [])
        (loss + 0.01 * log_z.square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert take(stepper, batches, step)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    for (name, theirs), ours in zip(named, stepper.model.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs.float(), atol=2e-4, rtol=0, msg=name)
        saved = checkpoints.snapshot(stepper, 5)["optimizer"][name]
        torch.testing.assert_close(saved, optimizer.state[theirs], atol=1e-6, rtol=1e-2, check_dtype=False)


@pytest.mark.parametrize("overrides", ["accumulate=4", "data.packed=false seq_len=128"])
def test_the_largest_activation_is_that_of_the_whole_batch(overrides):
    stepper, batches = set_up(*overrides.split(), "positions=learned")
    batch, streams = batches.train(1), []
    plain_loss(copy.deepcopy(stepper.model), batch, streams)
    real = slice(None) if batch.real is None else batch.real
    expected = [stream[real].abs().max().item() for stream in streams]
    assert expected != [stream[:2].abs().max().item() for stream in streams]
    assert stepper(1, batch).details["stream_max_abs"].tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("change", ["clip=0", "accumulate=4", "recompute=true"])
def test_the_first_step_records_the_same_whatever_the_execution(change):
    (scalars, layers), (other_scalars, other_layers) = (
        take(*set_up("clip=0.001", *o)) for o in ([], [change])
    )
    for name in ("loss", "grad_norm", "log_z"):
        assert other_scalars[name] == pytest.approx(scalars[name], rel=1e-5)
    for name in layers:
        np.testing.assert_allclose(other_layers[name], layers[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("precision", "scale"), [("fp16", 2**8), ("fp16", 2**12), ("bf16", None)])
def test_half_precision_records_unscaled_norms(precision, scale):
    # Rounding can tip a ReLU over its kink, which changes the gradient itself.
    stepper, batches = set_up(f"precision={precision}", "activation=gelu")
    if scale:
        stepper.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    (_, half), (_, full) = take(stepper, batches), take(*set_up("activation=gelu"))
    for name in full:
        np.testing.assert_allclose(half[name], full[name], rtol=0.01 if scale else 0.05, err_msg=name)


def test_an_fp16_overflow_skips_the_update():
    stepper, batches = set_up("precision=fp16")
    stepper.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    before = copy.deepcopy(stepper.model.state_dict())
    scalars, _ = take(stepper, batches)
    assert scalars["skipped"] == 1 and math.isfinite(scalars["loss"])
    torch.testing.assert_close(stepper.model.state_dict(), before, atol=0, rtol=0)


def test_compiled_blocks_record_the_same_and_share_checkpoints(monkeypatch):
    monkeypatch.setattr(machine, "COMPILE_BACKEND", "aot_eager")
    torch._dynamo.utils.counters.clear()
    (compiled, batches), (eager, _) = set_up("compile=true", "probe.every=2"), set_up("probe.every=2")
    for step in range(1, 5):
        (ours, our_layers), (theirs, their_layers) = take(compiled, batches, step), take(eager, batches, step)
        assert ours == pytest.approx(theirs, rel=1e-4)
        np.testing.assert_allclose(list(our_layers.values()), list(their_layers.values()), rtol=1e-4)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    checkpoints.restore(eager, checkpoints.snapshot(compiled, 4))
    torch.testing.assert_close(eager.model.state_dict(), compiled.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "method", ["placement=pre", "placement=attnres attention.gate=true data.packed=false"]
)
def test_a_step_never_asks_the_device_for_a_value(method, monkeypatch):
    """On the meta device tensors have no values, so whatever would wait for a GPU raises."""
    # In PyTorch 2.11 that device misshapes a norm over one entry, which SwiGLU's two input matrices avoid.
    on_cpu, batches = set_up("accumulate=2", "activation=swiglu", *method.split())
    # That device lacks a fused AdamW, a generator, a scaler and autocast.
    monkeypatch.setattr("torch.optim.AdamW.step", lambda *_, **__: None)
    monkeypatch.setattr(machine, "seed_dropout", lambda *_: None)
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *_, **__: on_cpu.scaler)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    stepper = Stepper(
        factory.build(on_cpu.config, on_cpu.model.head.out_features),
        on_cpu.config,
        World(torch.device("meta")),
    )
    # As after a first step whose attention logits were small.
    stepper.exact.is_alert = False
    measured = stepper(1, batches.train(1))
    assert measured.layers["stream_rms"].is_meta and measured.details["update_ratio"].is_meta
    assert not stepper.recorder.sink.notes.texts


@pytest.mark.parametrize(
    "overrides",
    [
        "norm=rmsnorm",
        "placement=hyper attention=realformer",
        "placement=ngpt data.packed=false",
        "placement=attnres attention.value_residual=true",
    ],
)
def test_two_threads_equal_one_and_repeat_bit_for_bit(overrides):
    def trained(threads):
        with machine.cpu_for_training(threads):
            stepper, batches = set_up(*overrides.split())
            layers = [take(stepper, batches, step)[1] for step in range(1, 5)]
            assert torch.get_num_threads() == threads
        return np.array([list(step.values()) for step in layers]), stepper.model.state_dict()

    (plain, _), (layers, weights), (_, again) = trained(1), trained(2), trained(2)
    np.testing.assert_allclose(layers[0], plain[0], rtol=1e-5)
    np.testing.assert_allclose(layers, plain, rtol=1e-3)
    torch.testing.assert_close(again, weights, atol=0, rtol=0)


def test_flushing_denormals_hides_no_tiny_gradient():
    stepper, batches = set_up("placement=post")
    _, usual = take(*set_up("placement=post"))
    stepper.model.blocks[1].register_full_backward_hook(lambda _, grads, __: (grads[0] * 1e-25, *grads[1:]))
    with machine.cpu_for_training(None):
        _, tiny = take(stepper, batches)
    for name in ("grad_norm", "stream_grad_norm"):
        assert tiny[name][0] / usual[name][0] == pytest.approx(1e-25, rel=1e-4, abs=0)


def test_methods_with_one_seed_start_from_the_same_matrices():
    pre, other = (
        set_up("init=xavier", *o)[0].model for o in ([], ["placement=post", "norm=rmsnorm", "depth=5"])
    )
    shared = [name for name, p in pre.named_parameters() if p.ndim == 2]
    assert all(torch.equal(pre.get_parameter(name), other.get_parameter(name)) for name in shared)
    assert not torch.equal(pre.head.weight, set_up("seed=1")[0].model.head.weight)


@pytest.mark.parametrize(
    ("overrides", "shares"),
    [
        ("schedule=constant warmup=4", [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]),
        ("schedule=constant warmup=0", [1] * 8),
        ("schedule=linear warmup=0.5", [0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25]),
        ("schedule=linear warmup=8", [step / 8 for step in range(1, 9)]),
        ("schedule=cosine warmup=5", [0.2, 0.4, 0.6, 0.8, 1, 1, 0.75, 0.25]),
        ("schedule=cosine warmup=5 schedule.final=0.5", [0.2, 0.4, 0.6, 0.8, 1, 1, 0.875, 0.625]),
        ("schedule=noam warmup=2", [min(t**-0.5, t * 2**-1.5) * 2**0.5 for t in range(1, 9)]),
        ("schedule=wsd warmup=2 schedule.decay=0.5", [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_schedules(overrides, shares):
    config = configure("steps=8", "lr=1", *overrides.split())
    assert [learning_rate(config, step) for step in range(1, 9)] == pytest.approx(shares)


def test_recomputed_blocks_keep_no_half_precision_copy_of_their_weights():
    """Under FSDP such copies would add up to the whole model on every rank."""
    copies, alive = [], []

    class Casts(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func is torch.ops.aten._to_copy.default and result.shape == (48, 16):
                copies.append(StorageWeakRef(result.untyped_storage()))
            return result

    stepper, batches = set_up("width=16", "depth=4", "precision=bf16", "recompute=true", "probe.every=0")
    stepper.model.head.register_forward_hook(lambda *_: alive.extend(not one.expired() for one in copies))
    with Casts():
        stepper(1, batches.train(1))
    assert alive == [False] * 4


@pytest.mark.parametrize(
    "settings", ["z_loss=0.1 accumulate=2", "objective=clm data.packed=false", "mask_rate=0.9"]
)
def test_fixed_shapes_and_a_tensor_for_the_rate_change_no_step(settings, monkeypatch):
    def trained():
        stepper, batches = set_up("optimizer=adamw", "adam_eps=1e-4", "seq_len=64", *settings.split())
        shapes = set()
        stepper.model.head.register_forward_hook(lambda *call: shapes.add(call[-1].shape))
        metrics = [take(stepper, batches, step)[0] for step in (2, 3, 4)]
        return shapes, metrics, stepper.model.state_dict()

    varying, *expected = trained()
    monkeypatch.setattr("normlab.trainer.step._has_fixed_shapes", lambda world: True)
    monkeypatch.setattr("normlab.optim.part._is_on_gpu", lambda tensor: True)
    fixed, *found = trained()
    assert len(fixed) == 1 < len(varying)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
