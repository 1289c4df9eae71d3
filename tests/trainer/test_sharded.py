"""parallel=fsdp on gloo ranks against one process."""

import json
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import normlab
import rank_fakes
from methods import ALL_OPTIONS, SHIPPED
from normlab import load_runs
from normlab.cli.main import main
from normlab.config import search_path
from processes import (
    Forked,
    finish,
    free_port,
    last_state,
    on_ranks,
    only_run,
    started,
    two_ranks,
    with_faults,
)
from records import SMOOTH, as_experiment, assert_same_record, assert_same_records, train_on
from support import QUICK

# Between them: batch statistics, padding, projection, tuples of states, a method's own matrices, the CPU kernels.
REPRESENTATIVE = [
    "placement=post norm=batchnorm qk_clip=0.5 data.packed=false",
    "placement=ngpt activation=swiglu optimizer=muon positions=learned",
    "placement=denseformer shortcut=projection tie_embeddings=true accumulate=3 recompute=true",
    "placement=mhc optimizer=muon attention.gate=true independent_decay=true heads=1 activation=relu2",
    "ffn=moe ffn.experts=3 ffn.balance=bias ffn.z_loss=0.01 optimizer=muon data.packed=false",
]
PLACEMENTS = [f"placement={name}" for name in sorted(search_path.options("placement"))]
# Dropout's masks are drawn per rank.
OTHERS = [
    *(choice for choice in SHIPPED if choice not in (*PLACEMENTS, "shortcut=dropout")),
    *(f"optimizer={name}" for name in ("sgd", "radam")),
    *("optimizer=muon " + ALL_OPTIONS, "recipe=modern heads=1", "parametrization=completep objective=clm"),
    *("spike_guard=skip z_loss=0.01", "spike_guard=zclip", "qk_clip=0.5 attention.kv_heads=1"),
]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def alone(*settings):
    assert main(["train", *settings]) == 0


def agree(cases, ranks=2, ways=("fsdp",), **options):
    settings = as_experiment(Path(), cases)
    alone(*settings, "jobs=1", "out=one")
    for parallel in ways:
        train_on(ranks, *settings, f"parallel={parallel}", f"out={parallel}", **options)
        for run in assert_same_records(parallel, "one", len(cases)):
            assert run.summary["environment"]["ranks"] == ranks
            assert run.checkpoints[4].with_suffix(".shards").is_dir() == (parallel == "fsdp")


def test_two_ranks_give_the_one_process_record():
    agree(REPRESENTATIVE)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_every_placement_gives_the_one_process_record(optimizer):
    agree([f"{placement} optimizer={optimizer}" for placement in PLACEMENTS], ways=("fsdp", "ddp"))


@pytest.mark.slow
def test_every_other_method_gives_the_one_process_record():
    agree(OTHERS)


@pytest.mark.slow
def test_more_ranks_than_divide_the_rows_or_fit_in_a_quarter_of_the_batch():
    # With six ranks, the last has no row of a matrix of eight.
    agree(["placement=ngpt optimizer=muon width=8", "placement=hyper width=8 qk_clip=0.5"], ranks=6)


def killed_in(step, ranks, *settings):
    processes = on_ranks(ranks, "train", *settings, prepare=partial(rank_fakes.killed_in, step))
    assert -signal.SIGKILL in [process.finish()[0] for process in processes]
    run = only_run("mixed")
    assert (max(run.checkpoints), run.summary["environment"]["ranks"]) == (step - 2, ranks)


def assert_same_run(run, expected):
    assert_same_record(run, expected)
    ours, theirs = last_state(run), last_state(expected)
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, 0, 1e-3 * abs(value).max() + 1e-6, err_msg=name)


def test_a_killed_run_goes_on_with_another_number_of_ranks():
    settings = [*SMOOTH, "steps=6", "optimizer=muon", "checkpoint.keep=1"]
    killed_in(4, 2, *settings, "parallel=fsdp", "out=mixed")
    train_on(3, *settings, "parallel=fsdp", "out=mixed")
    alone(*settings, "out=whole")
    run = only_run("mixed")
    assert_same_run(run, only_run("whole"))
    assert {path.name for path in (run.path / "checkpoints").iterdir()} == {
        "step-0000006.pt",
        "step-0000006.shards",
    }


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "radam"])
def test_a_run_changes_between_ddp_and_fsdp(optimizer):
    settings = [*SMOOTH, "steps=10", f"optimizer={optimizer}", "tie_embeddings=true", "spike_guard=zclip"]
    for step, parallel in ((4, "ddp"), (6, "fsdp"), (8, "ddp"), (10, "fsdp")):
        killed_in(step, 2, *settings, f"parallel={parallel}", "out=mixed")
    alone(*settings, "parallel=fsdp", "out=mixed")
    alone(*settings, "out=whole")
    assert_same_run(only_run("mixed"), only_run("whole"))


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 3], ids=["at a checkpoint", "between two"])
def test_a_branch_of_a_sharded_run(step):
    train_on(2, *SMOOTH, "parallel=fsdp", "out=parent")
    branch = [f"resume={only_run('parent').path}", f"resume_step={step}", "lr=3e-3"]
    train_on(2, *branch, "out=two")
    alone(*branch, "out=one")
    shutil.rmtree("parent")
    assert_same_run(only_run("two"), only_run("one"))
    assert all(normlab.load_model(only_run("two").path, kept) for kept in only_run("two").checkpoints)


@pytest.mark.parametrize("optimizer", ["muon", pytest.param("adamw", marks=pytest.mark.slow)])
def test_a_rank_holds_little_over_half_and_one_whole_block_at_a_time(optimizer):
    settings = [*SMOOTH, "depth=4", "width=64", "steps=2", f"optimizer={optimizer}"]
    train_on(2, *settings, "parallel=fsdp", "out=two", prepare=rank_fakes.counting_memory)
    parameters = only_run("two").summary["parameters"]
    state = sum(value.nbytes for value in last_state(only_run("two")).values())
    for rank in "01":
        counted = json.loads(Path(f"memory-{rank}.json").read_text())
        assert 0.5 < counted["bytes"] / (state + 4 * parameters) < 0.6
        assert counted["whole blocks"] == 1


@pytest.mark.slow
def test_a_diagnostic_that_fails_inside_a_block_leaves_the_weights_alone():
    train_on(2, *SMOOTH, "parallel=fsdp", "out=failing", prepare=rank_fakes.failing_inside_a_block)
    alone(*SMOOTH, "out=sound")
    run, sound = only_run("failing"), only_run("sound")
    assert any("ZeroDivisionError" in note for note in run.summary["notes"])
    torch.testing.assert_close(*(normlab.load_model(one.path).state_dict() for one in (run, sound)))


@pytest.mark.slow
def test_a_projection_may_keep_all_matrices_before_it_changes_them():
    agree(["placement=ngpt"], prepare=rank_fakes.projecting_a_list)


@pytest.mark.slow
def test_compiled_blocks_are_sharded_too():
    train_on(2, *SMOOTH, "compile=true", "parallel=fsdp", "out=two", prepare=rank_fakes.without_a_compiler)
    alone(*SMOOTH, "out=one")
    for column in ("loss", "grad_norm", "val_loss"):
        np.testing.assert_allclose(only_run("two").series(column), only_run("one").series(column), rtol=1e-5)


@pytest.mark.slow
def test_an_fp16_overflow_in_one_rank_s_rows_lowers_the_scale_of_all():
    settings = [*SMOOTH, "precision=fp16", "parallel=fsdp", "out=two"]
    train_on(2, *settings, prepare=rank_fakes.overflowing_on_rank_1)
    run = only_run("two")
    assert run.metrics.skipped.tolist() == [0, 1, 0, 0]
    assert torch.load(run.checkpoints[4])["scaler"]["scale"] == 512


@pytest.mark.slow
def test_a_run_that_raises_on_one_rank_spares_the_rest_of_the_sweep(tmp_path, monkeypatch):
    with_faults(tmp_path, monkeypatch)
    settings = [
        "-m",
        *SMOOTH,
        "steps=16",
        "norm=faulty",
        "norm.fault=raises_on_rank_1,nothing",
        "parallel=fsdp",
    ]
    # New interpreters, since it matters when PyTorch's modules are first imported.
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with (
        started("train", *settings, RANK="0", **place) as first,
        started("train", *settings, RANK="1", **place) as second,
    ):
        assert [finish(first)[0], finish(second)[0]] == [1, 0]
    assert sorted(run.summary["status"] for run in load_runs("results")) == ["crashed", "finished"]


@pytest.mark.slow
def test_a_full_disk_is_named():
    ranks = two_ranks("train", *SMOOTH, "parallel=fsdp", file_size=60_000)
    (code, said), _ = [rank.finish() for rank in ranks]
    assert (code, "Free some space" in said) == (2, True), said


def test_an_optimiser_that_needs_whole_matrices_is_refused():
    for rank in two_ranks("train", *QUICK, "optimizer=adafactor", "parallel=fsdp"):
        code, said = rank.finish()
        assert (code, "it needs whole matrices" in said) == (2, True), said
    assert not list(Path("results/runs").iterdir())


def test_ranks_that_share_no_folder_are_refused():
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    ranks = [Forked("train", *SMOOTH, "parallel=fsdp", f"out=node{r}", RANK=r, **shared) for r in "01"]
    for code, said in [rank.finish() for rank in ranks]:
        assert (code, "a folder that the nodes share" in said) == (2, True), said


def test_one_process_says_that_it_shards_nothing(capsys):
    alone(*SMOOTH, "steps=1", "parallel=fsdp", "out=one")
    assert "only one process" in "".join(capsys.readouterr())
