"""Whole runs on an accelerator against the CPU's plain PyTorch path: `make check-gpu`.

NORMLAB_TEST_DEVICE=cpu runs the same cases anywhere, which checks them but says nothing about a GPU.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rank_fakes
from methods import ALL_OPTIONS, SHIPPED
from normlab.cli.main import main
from normlab.config import search_path
from normlab.probe.norms import norms
from processes import only_run, train
from records import SMOOTH, as_experiment, assert_same_record, assert_same_records, train_on

DEVICE = os.environ.get("NORMLAB_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.gpu
# Dropout's masks differ between devices.
CASES = {
    "methods": [choice for choice in SHIPPED if choice != "shortcut=dropout"],
    "optimisers": [f"optimizer={name}" for name in sorted(search_path.options("optimizer"))],
    "options": [
        *(ALL_OPTIONS, "recipe=modern heads=1", "parametrization=completep", "qk_clip=0.5 data.packed=false"),
        *("spike_guard=skip", "spike_guard=zclip", "independent_decay=true accumulate=3 recompute=true"),
    ],
}
ON_RANKS = ["placement=post norm=batchnorm qk_clip=0.5", "placement=ngpt optimizer=muon", "placement=attnres"]
PLAIN, TOLERANCE = ["device=cpu", "kernels=false", "out=plain"], 1e-3


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    assert DEVICE != "cuda" or torch.cuda.is_available(), (
        "PyTorch finds no GPU. Try make check-gpu DEVICE=cpu."
    )
    monkeypatch.chdir(tmp_path)


def alone(*settings):
    assert main(["train", *settings]) == 0


@pytest.mark.parametrize("group", CASES)
def test_the_record_is_the_cpu_s(group):
    settings = [*as_experiment(Path(), CASES[group]), "jobs=1"]
    alone(*settings, f"device={DEVICE}", "out=device")
    alone(*settings, *PLAIN)
    runs = assert_same_records("device", "plain", len(CASES[group]), tolerance=TOLERANCE)
    assert {run.summary["environment"]["device"] for run in runs} == {DEVICE}


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(precision, optimizer):
    settings = [*SMOOTH, f"optimizer={optimizer}"]
    alone(*settings, f"precision={precision}", f"device={DEVICE}", "out=device")
    alone(*settings, *PLAIN)
    run, plain = only_run("device"), only_run("plain")
    # Under fp16 the first steps may overflow and be skipped, so only the very first has the same weights.
    steps = slice(1 if run.metrics.skipped.any() else None)
    np.testing.assert_allclose(run.metrics.loss[steps], plain.metrics.loss[steps], rtol=0.02)
    assert np.isfinite(run.summary["val_loss"])


def test_norms_are_right_where_float32_squares_are_not():
    tensors = [torch.full((10_000,), size, device=DEVICE) for size in (1e20, 1e-25)]
    assert norms(tensors).tolist() == pytest.approx([1e22, 1e-23], rel=1e-5, abs=0)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_ranks(parallel):
    if DEVICE == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    settings = as_experiment(Path(), ON_RANKS)
    train_on(2, *settings, f"device={DEVICE}", f"parallel={parallel}", "out=device", quiet=False)
    alone(*settings, "jobs=1", *PLAIN)
    assert_same_records("device", "plain", len(ON_RANKS), tolerance=TOLERANCE)


@pytest.mark.parametrize("case", ON_RANKS)
def test_fsdp_on_one_device_saves_what_it_and_the_cpu_go_on_from(case):
    """A group of one rank takes FSDP2's whole path, with its streams and checkpoints."""
    settings = [*SMOOTH, *case.split(), "steps=6"]
    sharded = [*settings, f"device={DEVICE}", "parallel=fsdp", "out=device"]
    for last in (4, 6):
        _, said = train(*sharded, prepare=partial(rank_fakes.sharding_alone, DEVICE, killed=last))
        assert only_run("device").checkpoints[last - 2].with_suffix(".shards").is_dir(), said
    alone(*settings, "device=cpu", "out=device")
    alone(*settings, *PLAIN)
    assert_same_record(only_run("device"), only_run("plain"), TOLERANCE)
