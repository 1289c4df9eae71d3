"""Two gloo ranks on the loopback interface against one process."""

import pickle
import shutil
import signal

import numpy as np
import pytest
import torch

from normlab import load_runs
from normlab.cli.main import main
from normlab.config import search_path
from normlab.model import factory
from normlab.runs import Run
from normlab.trainer import checkpoints
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from processes import (
    Forked,
    finish,
    free_port,
    only_run,
    slowed,
    started,
    two_ranks,
    until,
    with_faults,
)
from rank_fakes import like_nccl, named_nccl, slow_steps
from support import QUICK, ROOT, configure

SETTINGS = [*QUICK, "batch_size=8", "steps=6", "warmup=0", "eval.every=3", "checkpoint.every=3"]


def on_two_ranks(*settings, code=0):
    (first, output), (second, silence) = (rank.finish() for rank in two_ranks("train", *settings))
    assert (first, second) == (code, 0), output + silence
    return output, silence


def alone(*settings):
    assert main(["train", *settings]) == 0


def assert_agree(run, expected):
    assert run.name == expected.name
    assert run.summary["status"] == "finished"
    # A bias before a BatchNorm has only rounding noise for a gradient, which Adam's usual eps scales up to
    # whole steps. The batch's statistics cancel that drift, but running statistics and the stream's size show it.
    drifts = run.config["norm"] in ("batchnorm", "prepbn") and run.config["adam_eps"] < 1e-4
    for column in ["loss", "floor", "grad_norm", *["val_loss"] * (not drifts)]:
        np.testing.assert_allclose(run.series(column), expected.series(column), rtol=1e-5, err_msg=run.name)
    for column in ["grad_norm", "stream_grad_norm", *["stream_rms"] * (not drifts)]:
        assert run.grid(column)[1].shape == (run.config["steps"], 2)
        np.testing.assert_allclose(run.grid(column)[1], expected.grid(column)[1], rtol=1e-5, err_msg=run.name)


def both_ways(folder, *settings):
    _, silence = on_two_ranks("-m", *SETTINGS, *settings, f"out={folder / 'two'}")
    assert not silence
    alone("-m", *SETTINGS, *settings, "jobs=1", "threads=1", f"out={folder / 'one'}")
    runs = load_runs(folder / "two")
    assert {run.summary["environment"]["ranks"] for run in runs} == {2}
    for run, expected in zip(runs, load_runs(folder / "one"), strict=True):
        assert_agree(run, expected)
    return runs


def test_two_ranks_give_the_one_process_record(tmp_path):
    assert len(both_ways(tmp_path, "norm=layernorm,batchnorm", "placement=admin")) == 2


def test_a_checkpoint_travels_to_the_other_rank_at_its_own_size(monkeypatch):
    """Its tensors are views of a few large buffers, which pickle would copy whole for each of them."""
    config, sent = configure("depth=6", "optimizer=adamw"), []
    stepper = Stepper(factory.build(config, 259), config, World(torch.device("cpu")))
    stepper.optimizer.step(1e-3)
    state = checkpoints.snapshot(stepper, 1)
    monkeypatch.setattr(
        torch.distributed, "broadcast_object_list", lambda box: sent.append(len(pickle.dumps(box)))
    )
    monkeypatch.setattr(torch.distributed, "broadcast", lambda tensor, _: sent.append(tensor.nbytes))
    World(torch.device("cpu"), rank=0, size=2).tensors_from_leader(state)
    weights = sum(p.nbytes for p in stepper.model.parameters())
    assert 3 * weights < sum(sent) < 3.05 * weights


def test_two_ranks_with_accumulation_and_recomputation(tmp_path):
    settings = ["norm=rmsnorm,batchnorm", "accumulate=2", "recompute=true", "adam_eps=1e-4"]
    assert len(both_ways(tmp_path, *settings)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("group", ["norm", "placement", "shortcut", "attention"])
def test_two_ranks_with_every_method(tmp_path, group):
    # Its masks are drawn per rank.
    options = sorted(set(search_path.options(group)) - {"dropout"})
    assert len(both_ways(tmp_path, f"{group}={','.join(options)}", "adam_eps=1e-4")) == len(options)


def test_checkpoints_load_at_another_world_size(tmp_path):
    settings = [*SETTINGS, "norm=batchnorm", "adam_eps=1e-4", "steps=9"]
    alone(*settings, f"out={tmp_path / 'whole'}")
    whole = only_run(tmp_path / "whole")
    run = Run(shutil.copytree(whole.path, tmp_path / "mixed" / whole.name))
    for go_on, after in ((on_two_ranks, 3), (alone, 6)):
        summary = run.path / "summary.json"
        summary.write_text(summary.read_text().replace('"finished"', '"running"'))
        for step, path in run.checkpoints.items():
            if step > after:
                path.unlink()
        go_on(*settings, f"out={run.path.parent}")
        assert Run(run.path).summary["environment"]["ranks"] == (2 if after == 3 else 1)
        assert_agree(Run(run.path), whole)


def test_a_run_that_raises_on_any_rank_spares_the_rest_of_the_sweep(tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    faults = "norm.fault=raises,raises_on_rank_1,unbuildable,nothing"
    _, second = on_two_ranks("-m", *SETTINGS, "steps=16", "norm=faulty", faults, "out=runs", code=1)
    statuses = {run.config["norm.fault"]: run.summary["status"] for run in load_runs("runs")}
    assert statuses == dict.fromkeys(["raises", "raises_on_rank_1", "unbuildable"], "crashed") | {
        "nothing": "finished"
    }
    assert "ValueError: on rank 1" in second


def test_a_signal_to_one_rank_has_all_save_and_stop(tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    ranks = two_ranks("train", "-m", *SETTINGS, "steps=500", "norm=faulty", "norm.fault=slow", "seed=0,1")
    slowed(2)
    ranks[1].signal(signal.SIGTERM)
    assert [rank.finish()[0] for rank in ranks] == [128 + signal.SIGTERM, 0]
    run = only_run(tmp_path / "results")
    assert (run.summary["status"], max(run.checkpoints)) == ("interrupted", run.last_step)


def test_after_a_signal_ranks_with_slow_steps_do_not_wait_for_the_tenth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ranks = two_ranks(
        "train", *SETTINGS, "steps=50", "eval.every=50", "checkpoint.every=0", prepare=slow_steps
    )
    assert [rank.finish()[0] > 128 for rank in ranks] == [True, False]
    assert list(only_run(tmp_path / "results").checkpoints) == [2]


def test_two_ranks_skip_the_fp16_steps_that_one_process_skips(tmp_path):
    settings = [*QUICK, "recipe=classic", "precision=fp16", "steps=80", "probe.every=0"]
    on_two_ranks(*settings, f"out={tmp_path / 'two'}")
    alone(*settings, f"out={tmp_path / 'one'}")
    np.testing.assert_array_equal(*(only_run(tmp_path / name).series("skipped") for name in ("one", "two")))


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]], ids=["one run", "sweep"])
def test_under_nccl_a_rank_that_raises_ends_all_and_is_on_record(sweep, tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    settings = [*SETTINGS, "steps=16", "norm=faulty", "norm.fault=raises_on_rank_1", *sweep]
    (first, _), (second, said) = (rank.finish() for rank in two_ranks("train", *settings, prepare=like_nccl))
    run = only_run(tmp_path / "results")
    assert (first, second, run.summary["status"]) == (1, 1, "crashed")
    assert run.summary["error"] == "ValueError: on rank 1" and run.summary["error"] in said


def test_under_nccl_an_error_of_every_rank_spares_the_rest_of_the_sweep(tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    settings = ["-m", *SETTINGS, "norm=faulty", "norm.fault=unbuildable,nothing"]
    assert [rank.finish()[0] for rank in two_ranks("train", *settings, prepare=named_nccl)] == [1, 0]
    assert sorted(run.summary["status"] for run in load_runs("results")) == ["crashed", "finished"]


def test_ranks_that_disagree_are_refused(tmp_path):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    ranks = [Forked("train", *SETTINGS, f"seed={r}", f"out={tmp_path}", RANK=r, **shared) for r in "01"]
    for code, output in [rank.finish() for rank in ranks]:
        assert (code, "The ranks differ" in output) == (2, True)
    assert not list(tmp_path.iterdir())


def test_a_batch_that_the_ranks_cannot_share_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert main(["train", *SETTINGS, f"out={tmp_path}"]) == 2
    assert "multiple of 3 ranks" in capsys.readouterr().err


def torchrun(port, *options, script=ROOT / "train.py"):
    place = ["--master-addr", "127.0.0.1", "--master-port", port, *options]
    return ["-m", "torch.distributed.run", *place, str(script)]


# A thread of the group that outlives Python aborts its rank now and then, when it frees a tensor.
COUNTING_THREADS = f"""
import atexit, psutil, runpy
atexit.register(lambda: print(f"Threads left: {{psutil.Process().num_threads()}}."))
runpy.run_path({str(ROOT / "train.py")!r}, run_name="__main__")
"""


def test_torchrun_itself(tmp_path):
    (script := tmp_path / "counting.py").write_text(COUNTING_THREADS)
    program = torchrun(free_port(), "--nproc-per-node", "2", script=script)
    with started(*SETTINGS, f"out={tmp_path / 'two'}", program=program) as p:
        code, output = finish(p)
    assert (code, output.count("Outcome:"), output.count("Threads left: 1.")) == (0, 1, 2), output
    alone(*SETTINGS, f"out={tmp_path / 'one'}")
    assert_agree(only_run(tmp_path / "two"), only_run(tmp_path / "one"))


@pytest.mark.slow
def test_a_sweep_on_two_nodes_that_share_no_folder(tmp_path):
    port, settings = free_port(), ["-m", *SETTINGS, "seed=0,1"]
    first, second = (torchrun(port, "--nnodes", "2", "--node-rank", node) for node in "01")
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    with (
        started(*settings, cwd=folders[0], program=first) as one,
        started(*settings, cwd=folders[1], program=second) as other,
    ):
        assert [finish(one)[0], finish(other)[0]] == [0, 0]
    assert not list(folders[1].iterdir())
    alone(*settings, f"out={tmp_path / 'one'}")
    for run, expected in zip(load_runs(folders[0]), load_runs(tmp_path / "one"), strict=True):
        assert_agree(run, expected)


@pytest.mark.slow
def test_torchrun_restarts_a_sweep_whose_rank_was_killed(tmp_path, monkeypatch):
    armed = with_faults(tmp_path, monkeypatch)
    settings = ["-m", *SETTINGS, "steps=100", "norm=faulty", "norm.fault=slow", "seed=0,1", "fresh=true"]
    with started(
        *settings, program=torchrun(free_port(), "--nproc-per-node", "2", "--max-restarts", "1")
    ) as p:
        victim = slowed(2)[0]
        victim.kill()
        until(lambda: not victim.is_running())
        armed.unlink()
        code, output = finish(p)
    assert code == 0, output
    assert [run.summary["status"] for run in load_runs("results")] == ["finished"] * 2
    assert not (tmp_path / "results" / "runs" / ".replaced").exists()
