"""The life of a normlab.Probe: finding blocks, the run folder, endings and misuse."""

import copy
import io
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks

import normlab
from normlab.cli.main import main
from normlab.errors import ConfigError, RunError
from normlab.judge import explain
from normlab.model.foreign.blocks import find_blocks
from normlab.probe.batch import DeviceBatch
from normlab.runs import Run
from own_loops import Stock, copying_loss, hooks, train
from probing import details_of, loss_of, random_batch, small_model
from support import ROOT, child_env


def holder(**modules):
    model = nn.Module()
    for name, module in modules.items():
        model.add_module(name, module)
    return model


def unit():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    ("build", "names"),
    [
        (lambda: Stock(2), "encoder.layers.0 encoder.layers.1"),
        (lambda: Stock(1), "encoder.layers.0"),
        (unit, "0 2"),
        (lambda: nn.Sequential(nn.Embedding(9, 4), unit(), unit(), nn.Linear(4, 9)), "1 2"),
        (lambda: holder(a=nn.Embedding(999, 4), b=nn.Embedding(999, 4), c=unit(), d=unit()), "c d"),
        (lambda: holder(h=nn.ModuleDict({"x": unit(), "y": unit()})), "h.x h.y"),
        (lambda: nn.ModuleList(holder(experts=nn.ModuleList([unit(), unit()])) for _ in "ab"), "0 1"),
        (
            lambda: nn.Transformer(4, 2, 2, 2, 8),
            "encoder.layers.0 encoder.layers.1 decoder.layers.0 decoder.layers.1",
        ),
        (lambda: normlab.build_model(["depth=2"], vocab_size=9), "blocks.0 blocks.1"),
    ],
)
def test_finds_the_repeated_blocks(build, names):
    assert list(find_blocks(build(), None)) == names.split()


def test_blocks_can_be_given_as_modules_by_name_or_by_class():
    model = Stock()
    layers = model.encoder.layers
    for blocks in (layers, list(layers), iter(layers), "encoder.layers", nn.TransformerEncoderLayer):
        assert list(find_blocks(model, blocks).values()) == list(layers)


def on_two_gpus(model):
    wrapped = nn.DataParallel(nn.Identity())
    wrapped.module, wrapped.device_ids = model, [0, 1]
    return wrapped


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda model: {"model": model.head}, "no repeated blocks in Linear"),
        (lambda model: {"model": "bert"}, "not a str"),
        (lambda model: {"blocks": []}, "no repeated blocks"),
        (lambda model: {"blocks": "encoder.layer"}, "no attribute `layer`"),
        (lambda model: {"blocks": model.encoder}, "is one TransformerEncoder"),
        (lambda model: {"blocks": [unit()]}, "not a module of the model"),
        (lambda model: {"blocks": [model.head, model.head]}, "twice"),
        (lambda model: {"floor_loss": math.nan}, "finite number"),
        (lambda model: {"optimizer": ["adamw"]}, "optimizer= holds a str"),
        (lambda model: {"logger": "mlflow"}, "tensorboard, wandb"),
        (lambda model: {"scaler": True}, "scaler= is a bool"),
        (lambda model: {"model": torch.jit.script(nn.Sequential(unit(), unit()))}, "TorchScript"),
        (lambda model: {"model": on_two_gpus(model)}, "Use DistributedDataParallel"),
    ],
)
def test_bad_arguments_are_refused_and_leave_nothing(arguments, message, tmp_path):
    model = Stock()
    with pytest.raises(ConfigError, match=message):
        normlab.Probe(**{"model": model, "out": tmp_path} | arguments(model))
    assert not list(tmp_path.iterdir())
    assert not hooks(model)


def test_misplaced_steps_are_refused(tmp_path):
    model = Stock()
    with normlab.Probe(model, tmp_path) as probe:
        loss = copying_loss(model, 0)
        with pytest.raises(ConfigError, match="after backward"):
            probe.step(loss)
        loss.backward()
        with pytest.raises(ConfigError, match=r"shape \(2,\)"):
            probe.step(loss.repeat(2))
        probe.step(loss.item())
    with pytest.raises(RunError, match="closed"):
        probe.step(loss)
    assert Run(probe.path).metrics.loss.tolist() == [loss.item()]


@pytest.mark.parametrize("first_scale", [2.0**8, 2.0**127])
def test_a_step_after_the_optimisers_is_refused(first_scale, tmp_path):
    """With the larger scale the first step overflows, and the scaler skips the optimiser's."""
    model = Stock()
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler("cpu", first_scale, backoff_factor=2.0**-100)
    with (
        pytest.raises(ConfigError, match="before the optimiser"),
        normlab.Probe(model, tmp_path, scaler=scaler) as probe,
    ):
        for step in range(2):
            optimizer.zero_grad()
            loss = 1e3 * copying_loss(model, step)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            probe.step(loss)
    assert Run(probe.path).last_step == (first_scale > 2.0**8)
    assert not _global_optimizer_pre_hooks


def test_a_closure_and_another_models_optimiser_may_step_first(tmp_path):
    model, critic = Stock(), nn.Linear(23, 1)
    own, other = (torch.optim.SGD(each.parameters()) for each in (model, critic))

    def closure():
        loss = critic(model(torch.tensor([[1, 2]]))).sum()
        loss.backward()
        other.step()
        probe.step(loss)

    with normlab.Probe(model, tmp_path) as probe:
        own.step(closure)
        own.step(closure)
    assert Run(probe.path).last_step == 2


def test_the_folder_is_an_ordinary_run(tmp_path, capsys):
    learned = train(Stock(), tmp_path, steps=60, floor_loss=math.log(23), name="../my [run]")
    unjudged = train(Stock(), tmp_path, steps=60, name="../my [run]")
    assert {run.path for run in normlab.load_runs(tmp_path)} == {learned.path, unjudged.path}
    assert learned.config == {"name": "../my [run]", "model": "Stock", "depth": 3, "lr": 0.01}
    assert [learned.summary[key] for key in ("status", "outcome", "steps_done")] == [
        "finished",
        "learned",
        60,
    ]
    assert unjudged.summary["outcome"] == "undecided"
    assert learned.grid("stream_rms")[0].tolist() == list(range(1, 61))
    assert learned.grid("update_ratio")[0].tolist() == [1, 5, 10, 20, 50]
    assert main(["explain", str(learned.path)]) == main(["compare", str(tmp_path)]) == 0
    assert "learned" in capsys.readouterr().out


@pytest.mark.parametrize(("error", "status"), [(ValueError, "crashed"), (KeyboardInterrupt, "interrupted")])
def test_an_exception_inside_a_block_keeps_the_record_and_detaches(error, status, tmp_path):
    def failing(model, step):
        if step == 19:
            assert normlab.load_runs(tmp_path)[0].summary["status"] == "running"
            model.encoder.layers[1].activation = fail
        return copying_loss(model, step)

    def fail(x):
        raise error("out of tea")

    model = Stock()
    with pytest.raises(error, match="out of tea"):
        train(model, tmp_path, steps=30, loss_of=failing)
    (run,) = normlab.load_runs(tmp_path)
    assert (run.summary["status"], run.summary["steps_done"]) == (status, 19)
    assert (run.path / "traceback.txt").exists() == (status == "crashed")
    assert not hooks(model)
    assert not torch.overrides.has_torch_function([torch.zeros(1)])


def test_a_planted_nan_is_found_in_its_layer_and_step(tmp_path):
    def poisoned(model, step):
        if step == 6:
            model.encoder.layers[2].linear1.weight.data[0, 0] = math.nan
        return copying_loss(model, step)

    run = train(Stock(4), tmp_path, steps=12, loss_of=poisoned)
    (finding,) = [finding for finding in run.summary["findings"] if finding["kind"] == "non_finite"]
    assert (run.summary["outcome"], finding["step"], finding["layers"]) == ("diverged", 7, [2])
    assert "layer 2" in explain(run).text()


def test_frozen_blocks_have_no_gradient_rather_than_a_vanished_one(tmp_path):
    model = Stock()
    for frozen in (model.embedding, model.encoder.layers[0]):
        frozen.requires_grad_(False)
    run = train(model, tmp_path, steps=60, floor_loss=math.log(23))
    assert np.isnan(run.grid("grad_norm")[1]).all(0).tolist() == [True, False, False]
    assert np.isfinite(run.grid("stream_rms")[1]).all()
    assert (run.summary["outcome"], run.summary["findings"]) == ("learned", [])


def test_frozen_matrices_are_left_out_of_the_gradient_columns(tmp_path):
    model, whole = Stock(), train(Stock(), tmp_path, steps=1).layers
    model.encoder.layers[0].self_attn.requires_grad_(False)
    model.encoder.layers[1].requires_grad_(False)
    for name, parameter in model.encoder.layers[2].named_parameters():
        parameter.requires_grad_("bias" in name)
    layers = train(model, tmp_path, steps=1).layers
    assert layers.attn_grad_norm.isna().tolist() == [True, True, False]
    assert layers[["query_grad_norm", "qk_grad_rms_over_eps"]].isna().all(axis=None)
    assert layers[["grad_rms_over_eps", "min_grad_rms_over_eps", "update_ratio"]][1:].isna().all(axis=None)
    ffn = whole.loc[0, ["ffn_in_grad_norm", "ffn_out_grad_norm"]] / math.sqrt(16 * 32) / 1e-8
    assert layers.grad_rms_over_eps[0] == pytest.approx(math.sqrt((ffn**2).mean()), rel=1e-5)
    assert layers.min_grad_rms_over_eps[0] == pytest.approx(ffn.min(), rel=1e-5)
    for column in ("stream_grad_norm", "weight_norm"):
        np.testing.assert_allclose(layers[column], whole[column], rtol=1e-5)


def test_matrices_that_blocks_share_count_in_the_first(tmp_path):
    model = Stock(2)
    first, second = model.encoder.layers
    second.self_attn, second.linear1, second.linear2 = first.self_attn, first.linear1, first.linear2
    layers = train(model, tmp_path, steps=1).layers[["weight_norm", "min_grad_rms_over_eps", "update_ratio"]]
    assert (layers.loc[0] > 0).all()
    assert layers.loc[1].isna().all()


def test_layers_are_numbered_as_the_model_calls_them(tmp_path):
    def in_turn(model, step):
        x = torch.ones(2, 4)
        for first, second in zip(model.firsts, model.seconds, strict=True):
            x = second(first(x))
        return x.sum()

    torch.manual_seed(0)
    model = holder(**{name: nn.ModuleList([unit(), unit()]) for name in ("firsts", "seconds")})
    model.seconds[0][2].bias.data[0] = math.nan
    size = math.hypot(*(model.seconds[0][index].weight.norm().item() for index in (0, 2)))
    run = train(model, tmp_path, steps=1, loss_of=in_turn)
    assert run.summary["blocks"] == ["firsts.0", "seconds.0", "firsts.1", "seconds.1"]
    assert run.summary["findings"][0]["layers"] == [1]
    assert run.layers.stream_rms.isna().tolist() == [False, True, True, True]
    assert run.layers.weight_norm[1] == pytest.approx(size)


def test_a_cut_gradient_reads_as_zero_below_the_cut(tmp_path):
    model = Stock()
    model.encoder.layers[2].register_forward_pre_hook(lambda _, inputs: (inputs[0].detach(),))
    layers = train(model, tmp_path, steps=1).layers
    assert (layers.grad_norm > 0).tolist() == (layers.stream_grad_norm > 0).tolist() == [False, False, True]
    assert (layers.stream_rms > 0).all()


def test_a_plain_network_gets_only_the_columns_that_apply(tmp_path):
    model = nn.Sequential(nn.Embedding(23, 4, sparse=True), nn.Flatten(0, 1), unit(), unit())
    with normlab.Probe(model, tmp_path) as probe:
        loss = model(torch.tensor([[1, 1, 2]])).square().sum()
        loss.backward()
        probe.step(loss)
    run = Run(probe.path)
    columns = "grad_norm norm_grad_norm stream_grad_norm stream_rms weight_norm update_ratio spectral_norm"
    assert sorted(run.layer_columns) == sorted([*columns.split(), "stream_max_abs"])
    largest = model(torch.tensor([[1, 1, 2]])).abs().max().item()
    assert run.layers.stream_max_abs.iloc[-1] == pytest.approx(largest)
    assert run.metrics.outer_grad_norm[0] == pytest.approx(model[0].weight.grad.to_dense().norm().item())


def test_copies_made_while_probing_record_nothing(tmp_path):
    def with_copies(model, step):
        saved = io.BytesIO()
        torch.save(model, saved)
        for other in (copy.deepcopy(model), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
            copying_loss(other, 99).backward()
        return copying_loss(model, step)

    assert train(Stock(), tmp_path, 2, with_copies).layers.equals(train(Stock(), tmp_path, 2).layers)


def test_a_compiled_model_stays_one_graph_and_says_what_is_missing(tmp_path):
    run = train(torch.compile(Stock(2), backend="eager", fullgraph=True), tmp_path, steps=2)
    assert run.config["model"] == "Stock"
    assert "stream_rms" not in run.layer_columns
    assert "compiled" in run.summary["notes"][0]
    np.testing.assert_allclose(
        run.layers.grad_norm, train(Stock(2), tmp_path, steps=2).layers.grad_norm, 1e-5
    )


def test_our_own_model_gets_the_same_details_from_either_probe(tmp_path):
    model, config = small_model("objective=clm")
    twin, batch = copy.deepcopy(model), random_batch(config, padded=True)
    layers = train(model, tmp_path, steps=1, loss_of=lambda model, _: loss_of(model, batch)).layers
    details = details_of(twin, batch, torch.optim.AdamW(twin.parameters(), lr=1e-2).step)
    # The trainer's own pass takes a sample of the rows, and a Probe's maximum covers them all.
    rows = [
        DeviceBatch(batch.tokens[[row]], batch.real[[row]], torch.tensor([0]), torch.tensor([0]))
        for row in range(len(batch.tokens))
    ]
    details["attn_max_logit"] = torch.stack(
        [details_of(small_model("objective=clm")[0], row)["attn_max_logit"] for row in rows]
    ).amax(0)
    for column, values in details.items():
        if "branch" not in column:
            assert layers[column].tolist() == pytest.approx(values.tolist(), rel=1e-5), column


RANKS = """
import sys, torch, normlab
from own_loops import Stock, copying_loss

torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/meeting", rank=int(sys.argv[2]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(Stock())
with normlab.Probe(model, sys.argv[1]) as probe:
    loss = copying_loss(model, torch.distributed.get_rank())
    loss.backward()
    probe.step(loss)
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_ranks_write_one_run_with_the_averaged_gradient(tmp_path):
    env = child_env(PYTHONPATH=os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]))
    ranks = [subprocess.Popen([sys.executable, "-c", RANKS, tmp_path, rank], env=env) for rank in "01"]
    assert [rank.wait(200) for rank in ranks] == [0, 0]
    (run,) = normlab.load_runs(tmp_path)
    alone = train(
        Stock(), tmp_path, 1, lambda model, _: (copying_loss(model, 0) + copying_loss(model, 1)) / 2
    )
    np.testing.assert_allclose(run.layers.grad_norm, alone.layers.grad_norm, rtol=1e-5)
