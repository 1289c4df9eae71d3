"""Runs that are too large, and devices that are not here."""

import math
import signal
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from normlab.cli.main import main
from normlab.errors import ConfigError
from normlab.model.encoder import Encoder
from normlab.probe import norms, streams, weights
from normlab.sweeps import scan
from normlab.trainer import limits, machine
from normlab.trainer.step import Stepper
from stepping import set_up, take
from support import QUICK, configure


@pytest.fixture
def laptop(monkeypatch):
    monkeypatch.setattr(limits, "total_memory", lambda: 8e9)
    monkeypatch.setattr(limits, "usable_memory", lambda: 6e9)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("width=65536", "are for the weights, their gradients and the state of optimizer=muon"),
        ("depth=100000", "and this machine has 8.0 GB"),
        ("batch_size=1000000", "Raise accumulate"),
        ("seq_len=16384 batch_size=16 attention.fused=false", "are for activations"),
        ("depth=1000 steps=1000000", "Raise probe.every"),
        ("steps=10000001", "over the limit of 10,000,000"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_and_leaves_no_folder(settings, complaint, laptop, tmp_path, capsys):
    assert main(["train", *QUICK, *settings.split(), f"out={tmp_path}"]) == 2
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_thousand_layers_fit(width, optimizer, laptop):
    config = configure("depth=1000", f"width={width}", f"optimizer={optimizer}")
    limits.check_memory(config, 259, None, pytest.fail)


def test_a_gpu_is_held_against_its_own_memory(laptop):
    config = configure("size=base", "depth=200", "recompute=true")
    limits.check_memory(config, 259, 80e9, pytest.fail)
    with pytest.raises(ConfigError, match=r"the GPU has 4\.0 GB"):
        limits.check_memory(config, 259, 4e9, pytest.fail)


def test_ctrl_c_does_not_wait_for_the_model_to_be_built(tmp_path, monkeypatch):
    def building(*_):
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The signal was put off.")

    monkeypatch.setattr("normlab.trainer.run.Stepper", building)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["train", *QUICK, f"out={tmp_path}"]) == 130
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_finished_run_is_reported_where_it_would_not_fit(tmp_path, monkeypatch):
    settings = ["train", *QUICK, "steps=2", f"out={tmp_path}"]
    assert main(settings) == 0
    monkeypatch.setattr(limits, "total_memory", lambda: 1)
    assert (main(settings), main([*settings, "fresh=true"])) == (0, 2)
    assert not (tmp_path / ".replaced").exists()


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd", "lion", "adafactor", "radam"])
def test_the_estimate_counts_what_the_optimiser_holds(optimizer):
    stepper, batches = set_up(f"optimizer={optimizer}", "width=64", "probe.every=0")
    take(stepper, batches)
    state = [leaf for leaf in tree_leaves(stepper.optimizer.state()) if torch.is_tensor(leaf)]
    held = sum(tensor.nbytes for tensor in [*state, *2 * list(stepper.model.parameters())])
    size = limits.counted(stepper.config, stepper.model.head.out_features)
    assert 0.95 * held < limits.weight_bytes(stepper.config, size) <= held


@pytest.mark.parametrize(
    "settings",
    [
        "attention.kv_heads=1 tie_embeddings=true activation=swiglu",
        "attention.gate=true shortcut=projection positions=learned parametrization=completep",
        "placement=hyper attention=realformer",
        "placement=ngpt",
    ],
)
def test_the_count_is_that_of_the_real_model(settings):
    config = configure(*QUICK, "depth=7", *settings.split())
    size, model = limits.counted(config, 259), Encoder(config, 259)
    assert size.parameters == sum(p.numel() for p in model.parameters())
    assert size.in_blocks == sum(p.numel() for p in model.blocks.parameters())
    assert size.keeps_logits == ("realformer" in settings)


def test_counting_leaves_a_methods_constants_their_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs/norm").mkdir(parents=True)
    Path("configs/norm/mine.yaml").write_text("_target_: counted_norm.Mine")
    Path("counted_norm.py").write_text(
        "import normlab, torch\nHALF = torch.tensor(0.5)\n"
        "class Mine(normlab.Norm):\n"
        "    def __init__(self, width):\n        super().__init__()\n"
        "        self.table = torch.nn.Parameter(torch.zeros(1000, width))\n"
    )
    config = configure(*QUICK, "recipe=classic", "norm=mine")
    assert limits.counted(config, 259).in_blocks > config.depth * 2000 * config.width
    assert sys.modules.pop("counted_norm").HALF == 0.5


@pytest.mark.parametrize(
    ("settings", "kind"), [("depth=48", "cpu"), ("size=base", "mps"), ("device=mps", "mps")]
)
def test_a_mac_trains_small_models_on_its_cpu(settings, kind, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert machine.choose_device(configure(settings)).type == kind


@pytest.mark.parametrize(("major", "refused"), [(7, True), (8, False)], ids=["T4", "A100"])
def test_emulated_bf16_does_not_count(major, refused, monkeypatch):
    """PyTorch's own is_bf16_supported runs, on a card that can hold a bf16 tensor."""
    card = type("Card", (), {"major": major})
    fakes = {"is_available": True, "set_device": None, "current_device": 0, "get_device_properties": card}
    fakes |= {"device_count": 1, "get_arch_list": [], "get_device_name": "a card"}
    for name, value in (fakes | {"_check_bf16_tensor_supported": True}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    if refused:
        with pytest.raises(ConfigError, match="Use precision=fp16"):
            machine.choose_device(configure("precision=bf16"))
    else:
        assert machine.choose_device(configure("precision=bf16")).type == "cuda"


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


def test_without_float64_the_calls_for_norms_do_not_grow_with_depth(monkeypatch):
    def counted(tensors):
        with calls:
            return norms.scaled_norms(tensors)

    counts = []
    for depth in (2, 12):
        expected = take(*set_up(f"depth={depth}"), step=2)
        with monkeypatch.context() as patch:
            for module in (weights, streams):
                patch.setattr(module, "norms", counted)
            calls = Calls()
            # The values are float32, and the two ways round differently.
            torch.testing.assert_close(take(*set_up(f"depth={depth}"), step=2), expected, rtol=1e-6, atol=0)
        counts.append(calls.count)
    assert counts[0] == counts[1] < 200


def test_batched_norms_stay_right_at_the_ends_of_float32(monkeypatch):
    monkeypatch.setattr(norms, "_LARGEST_STACK", 20)
    generator, sizes = torch.Generator().manual_seed(0), [1e-30, 1, 1e30, 0, math.inf, math.nan]
    tensors = [
        torch.randn(shape, generator=generator) * size for size in sizes for shape in [(3,), (2, 4), (30,)]
    ]
    expected = torch.stack([tensor.double().norm() for tensor in tensors]).float()
    torch.testing.assert_close(norms.scaled_norms(tensors), expected, atol=0, rtol=1e-6, equal_nan=True)


def test_only_cuda_is_trusted_to_read_the_overflow_flag(monkeypatch):
    stepper, _ = set_up()
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *_: pytest.fail("Fused AdamW on MPS would update."))
    stepper.optimizer.step(1e-3, skip=torch.tensor(True))


def test_sharding_divides_the_weights_but_each_rank_builds_them_whole(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}.items():
        monkeypatch.setenv(name, value)
    deep = ["placement=deep", "depth=1000", "width=512", "heads=8", "recompute=true"]
    monkeypatch.setattr(limits, "usable_memory", lambda: 256e9)
    monkeypatch.setattr(limits, "total_memory", lambda: 256e9)
    limits.check_memory(configure(*deep, "parallel=fsdp"), 259, 16e9, pytest.fail)
    with pytest.raises(ConfigError, match="Shard them over several GPUs with parallel=fsdp"):
        limits.check_memory(configure(*deep), 259, 16e9, pytest.fail)
    monkeypatch.setattr(limits, "total_memory", lambda: 64e9)
    # 8 ranks x 4 bytes x 3.146e9 weights.
    with pytest.raises(ConfigError, match="101 GB are for the initial weights"):
        limits.check_memory(configure(*deep, "parallel=fsdp"), 259, 16e9, pytest.fail)


@pytest.mark.parametrize(
    "command",
    [
        "coord-check width=32,65536",
        "coord-check depth=2,100000 width=512",
        "coord-check width=32,64 batch_size=1000000",
        "scan width=32,65536",
        "scan depth=1 width=2 heads=1 positions=learned seq_len=30000 batch_size=64 attention.fused=false",
        "check width=65536",
        "check depth=20000 width=128",
    ],
)
def test_every_command_refuses_a_model_that_cannot_fit(command, laptop, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Encoder, "project", lambda model: model.head.weight.is_meta or pytest.fail("Built."))
    monkeypatch.setattr(scan, "_WORTH_WORKERS", scan._WORTH_WORKERS if "65536" in command else math.inf)
    assert main([*command.split(), *["device=cpu"] * (not command.startswith("check"))]) == 2
    assert " GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("group", "lines", "complaint"),
    [
        ("schedule", "_target_: normlab.optim.schedules.cosin", "has no attribute 'cosin'"),
        ("schedule", "_target_: no_such_module.shape", "No module named"),
        ("schedule", "_target_: normlab.optim.schedules.cosine", "missing 1 required"),
        ("schedule", "_target_: normlab.optim.schedules.constant\nfinal: 0", "unexpected keyword"),
        ("schedule", "_target_: normlab.optim.schedules.linear\nfinal: low", "TypeError"),
        ("schedule", "_target_: normlab.optim.schedules.linear\nfinal: -0.5", "gives the rate -"),
        ("optimizer", "_target_: torch.optim.Adamm", "cannot load _target_"),
        ("optimizer", "_target_: torch.optim.SGD\nmomentun: 0.9", "do not fit"),
        ("optimizer", "_target_: torch.optim.SGD\nmomentum: high", "refuses its settings"),
    ],
)
def test_a_mistyped_schedule_or_optimiser_fails_before_the_first_step(
    group, lines, complaint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs" / group).mkdir(parents=True)
    (tmp_path / "configs" / group / "mine.yaml").write_text(lines)
    monkeypatch.setattr(Stepper, "__call__", lambda *_: pytest.fail("A step was taken."))
    assert main(["train", *QUICK, "recipe=classic", "warmup=10", f"{group}=mine", "out=runs"]) == 2
    assert complaint in capsys.readouterr().err
    assert not list(Path("runs").glob("*"))
