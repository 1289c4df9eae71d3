"""GPUs that PyTorch cannot use. No such card is at hand, so torch.cuda answers as it would for one."""

import pytest
import torch

from normlab.errors import ConfigError
from normlab.trainer import gpus, machine
from support import configure


@pytest.fixture
def card(monkeypatch):
    def plug_in(capability, count=1):
        answers = {
            "is_available": True,
            "device_count": count,
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
            "get_device_capability": capability,
            "get_device_name": "Tesla V100",
            "is_bf16_supported": capability >= (8, 0),
            "set_device": None,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    yield plug_in
    torch.set_float32_matmul_precision("highest")


def test_a_card_older_than_the_build_is_left_alone_with_the_reason(card):
    card((7, 0))
    assert machine.choose_device(configure()).type == "cpu" and gpus.usable_gpus() == 0
    assert "needs compute capability 7.5, and the Tesla V100 has 7.0" in machine.idle_gpu_note(configure())
    assert machine.idle_gpu_note(configure("device=cpu")) is None
    with pytest.raises(ConfigError, match="Tesla V100"):
        machine.choose_device(configure("device=cuda"))


def test_a_driver_that_pytorch_cannot_use_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    assert machine.idle_gpu_note(configure()) is None
    (tmp_path / "nvidia-smi").touch(0o755)
    assert "This run is on the CPU. PyTorch" in machine.idle_gpu_note(configure())


def test_more_ranks_than_gpus_are_refused_on_every_rank(card, monkeypatch):
    card((8, 9), count=2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert machine.choose_device(configure()).type == "cuda" and machine.idle_gpu_note(configure()) is None
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(ConfigError, match="--nproc-per-node 2"):
        machine.choose_device(configure())


def test_tf32_is_used_only_where_it_is_asked_for(card):
    with pytest.raises(ConfigError, match="needs an NVIDIA GPU"):
        machine.choose_device(configure("precision=tf32"))
    card((8, 0))
    for precision, is_on in (("tf32", True), ("fp32", False)):
        machine.choose_device(configure(f"precision={precision}"))
        assert torch.backends.cuda.matmul.allow_tf32 == is_on
