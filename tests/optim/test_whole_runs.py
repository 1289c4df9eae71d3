"""Every optimiser and guard in real runs: resumed, in half precision, on two ranks and in a frontier search."""

import numpy as np
import pytest

from normlab import Run, load_runs
from normlab.cli.main import main
from normlab.config import search_path
from normlab.loggers.console import Listener
from normlab.sweeps.frontier import Search
from normlab.trainer.launch import launch
from normlab.trainer.stop import StopRequest
from processes import assert_identical, two_ranks
from support import QUICK, configure

OPTIMIZERS = [f"optimizer={name}" for name in sorted(search_path.shipped("optimizer"))]


def train(out, *settings, stop_at=None):
    stop = StopRequest()

    class Stopping(Listener):
        def progress(self, step, loss, tokens_per_s):
            stop.signal = 2 if step == stop_at else None

    return Run(launch(configure(*QUICK, "threads=1", *settings, f"out={out}"), Stopping(), stop).path)


@pytest.mark.parametrize(
    ("settings", "stop_at"),
    [
        *((choice, 10) for choice in OPTIMIZERS),
        ("recipe=modern placement=deep precision=fp16", 10),
        ("spike_guard=zclip qk_clip=2 steps=50", 30),
        ("spike_guard=skip steps=80 depth=1", 70),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(settings, stop_at, tmp_path):
    assert train(tmp_path / "broken", *settings.split(), stop_at=stop_at).last_step == stop_at
    resumed, unbroken = (train(tmp_path / name, *settings.split()) for name in ("broken", "whole"))
    assert_identical(resumed, unbroken)
    np.testing.assert_equal(*(guard_of(run) for run in (resumed, unbroken)))


def guard_of(run):
    from normlab.trainer import checkpoints

    return {
        key: value.numpy() for key, value in checkpoints.load(run.checkpoints[run.last_step])["guard"].items()
    }


@pytest.mark.parametrize("choice", OPTIMIZERS)
def test_half_precision_follows_full_precision(choice, tmp_path):
    full, *halves = (train(tmp_path, choice, "steps=8", f"precision={p}") for p in ("fp32", "bf16", "fp16"))
    for half in halves:
        np.testing.assert_allclose(half.metrics.loss, full.metrics.loss, rtol=0.03)
    has_adam_matrices = choice in ("optimizer=adamw", "optimizer=radam")
    assert ("grad_rms_over_eps" in full.layers) == has_adam_matrices


def test_two_ranks_give_the_one_process_record(tmp_path):
    # Without biases: a key's has only round-off for a gradient, which Lion and Adafactor turn into full steps.
    grid = ["train", "-m", *QUICK, "steps=4", "bias=false", "qk_clip=2", "spike_guard=zclip"]
    grid.append("optimizer=" + ",".join(search_path.shipped("optimizer")))
    assert [rank.finish()[0] for rank in two_ranks(*grid, f"out={tmp_path / 'two'}")] == [0, 0]
    assert main([*grid, "jobs=1", "threads=1", f"out={tmp_path / 'one'}"]) == 0
    pairs = list(zip(load_runs(tmp_path / "two"), load_runs(tmp_path / "one"), strict=True))
    assert len(pairs) == len(OPTIMIZERS)
    for two, one in pairs:
        assert two.metrics.qk_clipped_heads.sum() == one.metrics.qk_clipped_heads.sum() > 0
        np.testing.assert_allclose(
            two.grid("grad_norm")[1], one.grid("grad_norm")[1], rtol=1e-3, err_msg=two.name
        )


def test_a_branch_can_add_a_guard_and_change_a_rate_but_not_the_optimiser(tmp_path, capsys):
    parent = train(tmp_path, "optimizer=muon", "checkpoint.every=10")
    resume = ["train", f"resume={parent.path}", "resume_step=10"]
    assert main([*resume, "qk_clip=1", "norm_lr_scale=0", "optimizer.momentum=0.5"]) == 0
    [branch] = [run for run in load_runs(tmp_path) if run.summary["parent"]]
    assert branch.series("qk_clipped_heads")[0].tolist() == list(range(11, 21))
    assert main([*resume, "optimizer=sgd"]) == 2
    assert "cannot change in a branch" in capsys.readouterr().err


def test_the_frontiers_range_follows_the_optimiser():
    ends = [Search.of(configure(f"optimizer={name}"), None, None, 1.5) for name in ("adamw", "sgd")]
    assert [(search.low, search.high) for search in ends] == [(1e-5, 1), (1e-3, 100)]
    assert Search.of(configure("optimizer=sgd"), 0.01, None, 1.5).low == 0.01
