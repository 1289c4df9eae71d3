"""A plain module through the trainer, the scan and the coordinate check, with only the factory changed."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

import normlab
import plain_model
from normlab.cli.main import main
from normlab.errors import Refused
from normlab.optim.schedules import learning_rate
from normlab.sweeps.scan import scan
from normlab.trainer import checkpoints, coordinates
from records import SMOOTH, assert_same_record, train_on
from stepping import length, set_up
from support import configure

CAUSAL = ["recipe=classic", "objective=clm"]


@pytest.fixture(autouse=True)
def plain_factory(monkeypatch, tmp_path):
    plain_model.install(monkeypatch.setattr)
    monkeypatch.chdir(tmp_path)


def loss_of(model, batch):
    logits = model(torch.from_numpy(batch.inputs))
    return F.cross_entropy(logits.flatten(0, 1), torch.from_numpy(batch.targets).flatten())


@pytest.mark.parametrize("settings", ["", "accumulate=2 data.packed=false"])
def test_twenty_steps_equal_a_plain_loop(settings):
    stepper, batches = set_up(*CAUSAL, "weight_decay=0.5", "clip=0.5", "adam_eps=1e-5", *settings.split())
    config, model = stepper.config, plain_model.Plain(stepper.config, stepper.model[-1].out_features)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.5), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(config.beta1, config.beta2), eps=config.adam_eps)
    for step in range(1, 21):
        measured = stepper(step, batches.train(step))
        optimizer.zero_grad()
        (loss := loss_of(model, batches.train(step))).backward()
        assert measured.metrics["loss"].item() == pytest.approx(loss.item(), rel=1e-5)
        by_layer = [length(layer.parameters()) for layer in list(model)[1:-2]]
        assert measured.layers["grad_norm"].tolist() == pytest.approx(by_layer, rel=1e-4)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(config, step)
        optimizer.step()
    torch.testing.assert_close(stepper.model.state_dict(), model.state_dict(), rtol=0, atol=1e-5)
    assert not stepper.recorder.sink.notes.failed


def test_it_resumes_bit_for_bit():
    (first, batches), (second, _) = (set_up(*CAUSAL, "optimizer=muon") for _ in range(2))
    for step in range(1, 7):
        first(step, batches.train(step))
        if step == 3:
            checkpoints.restore(second, copy.deepcopy(checkpoints.snapshot(first, step)))
        elif step > 3:
            second(step, batches.train(step))
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


def test_two_sharded_ranks_give_the_one_process_record():
    settings = [*SMOOTH, *CAUSAL, "optimizer=muon"]
    assert main(["train", *settings, "out=one"]) == 0
    train_on(2, *settings, "parallel=fsdp", "out=two", prepare=plain_model.install)
    [alone], [sharded] = normlab.load_runs("one"), normlab.load_runs("two")
    assert alone.summary["parameters"] == sum(
        p.numel() for p in plain_model.Plain(configure(*settings), 259).parameters()
    )
    assert {"stream_rms", "update_ratio", "query_grad_norm"} < {*alone.layers}
    assert sharded.checkpoints[4].with_suffix(".shards").is_dir()
    assert_same_record(sharded, alone)


def test_the_scan_measures_it():
    stepper, batches = set_up(*CAUSAL)
    model, batch = plain_model.Plain(stepper.config, 259), batches.train(1)
    [row] = scan([stepper.config]).to_dict("records")
    loss_of(model, batch).backward()
    embedding, *layers, _, _ = model
    entering = embedding(torch.from_numpy(batch.inputs))
    growth = torch.nn.Sequential(*layers)(entering).norm() / entering.norm()
    assert row["stream_growth"] == pytest.approx(growth.item(), rel=1e-5)
    assert row["last_ffn_out_grad_norm"] == pytest.approx(length([layers[-1].mlp[2].weight]), rel=1e-5)
    assert 0 < row["adam_matrix_update"] < row["adam_update"] < math.inf


def test_the_coordinate_check_measures_it():
    stepper, batches = set_up(*CAUSAL, "steps=2", "warmup=0")
    start, _, last = coordinates.measure(stepper.config, 1, print)
    tokens, initial_head = torch.from_numpy(batches.validation()[0].inputs), copy.deepcopy(stepper.model[-1])
    for step in (1, 2):
        stepper(step, batches.train(step))
    *body, head = stepper.model
    hidden = torch.nn.Sequential(*body)(tokens)
    assert start["stream_change"] == start["logits_change"] == 0
    change = (head(hidden) - initial_head(hidden)).abs().mean()
    assert last["logits_change"] == pytest.approx(change.item(), rel=1e-4)


def test_qk_clip_is_refused():
    with pytest.raises(Refused, match="own attention"):
        set_up(*CAUSAL, "qk_clip=10")
