"""Faults planted in real models, and real failures mended by the first suggestion."""

import shlex

import numpy as np
import pytest
import torch

import normlab
from normlab.judge import explain, judge
from normlab.judge.precursors import precursors
from normlab.judge.record import Record
from normlab.runs import Run
from normlab.trainer.launch import launch
from own_loops import Stock, copying_loss, train
from support import QUICK, configure

STEPS = 20


def stock():
    model = Stock(depth=5)
    return model, model.encoder.layers, lambda block: block.linear2.weight


def own(placement):
    model = normlab.build_model(
        [*QUICK, "recipe=classic", "depth=5", f"placement={placement}"], vocab_size=23
    )
    return model, model.blocks, lambda block: dict(block.matrices())["ffn_out"]


MODELS = {"nn.TransformerEncoder": stock, "pre": lambda: own("pre"), "deep": lambda: own("deep")}


def explain_with(plant, name, layer, step, out):
    model, blocks, weight_of = MODELS[name]()

    def loss_of(model, done):
        if done + 1 == step:
            with torch.no_grad():
                plant(blocks[layer], weight_of(blocks[layer]))
        return copying_loss(model, done)

    return explain(train(model, out, STEPS, loss_of, lr=1e-3, floor_loss=0.5))


def on_gradient(change):
    def plant(block, weight):
        def watch(module, inputs, output):
            stream = output[0] if isinstance(output, tuple) else output
            if stream.requires_grad:
                stream.register_hook(change)

        block.register_forward_hook(watch)

    return plant


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("layer", "step"), [(1, 7), (3, 14)])
class TestPlanted:
    def test_nan(self, tmp_path, name, layer, step):
        explanation = explain_with(
            lambda block, weight: weight[0].fill_(torch.nan), name, layer, step, tmp_path
        )
        first = explanation.events[0]
        assert (explanation.outcome, first.kind, first.step, first.layers) == (
            "diverged",
            "non_finite",
            step,
            [layer],
        )
        assert f"layer {layer} at step {step}" in explanation.headline

    def test_nan_in_the_backward_pass(self, tmp_path, name, layer, step):
        first = explain_with(on_gradient(lambda grad: grad * torch.nan), name, layer, step, tmp_path).events[
            0
        ]
        assert (first.kind, first.step, first.layers) == ("non_finite", step, [layer])
        assert "backward" in first.text

    def test_cut_gradient(self, tmp_path, name, layer, step):
        explanation = explain_with(on_gradient(torch.zeros_like), name, layer, step, tmp_path)
        first = explanation.events[0]
        assert (first.kind, first.step, first.layers) == ("vanishing", step, list(range(layer + 1)))
        assert f"layer {layer}" in first.text.rpartition("exactly 0")[2]
        assert explanation.suggestions[0].title == f"Inspect layer {layer}"

    def test_scaled_weight(self, tmp_path, name, layer, step):
        explanation = explain_with(lambda block, weight: weight.mul_(100), name, layer, step, tmp_path)
        first = explanation.events[0]
        assert (first.layers, first.step) == ([layer], step), explanation.text()


@pytest.mark.parametrize("name", MODELS)
def test_weight_that_is_too_large_from_the_start(tmp_path, name):
    first = explain_with(lambda block, weight: weight.mul_(100), name, 2, 1, tmp_path).events[0]
    assert (first.kind, first.step, first.layers) == ("weight_jump", 1, [2])


@pytest.mark.parametrize("name", MODELS)
def test_nothing_planted_nothing_found(tmp_path, name):
    assert explain_with(None, name, 0, None, tmp_path).events == []


@pytest.mark.parametrize(
    "method",
    [
        "placement=rezero",
        "placement=layerscale placement.scale=1e-6",
        "placement=deep depth=24",
        "placement=keel depth=24",
        "norm=prepbn",
    ],
)
def test_small_by_design_in_a_real_model(tmp_path, method):
    run = Run(launch(configure(*QUICK, "depth=6", *method.split(), f"out={tmp_path}")).path)
    assert "vanishing" not in [finding.kind for finding in judge(run).findings]


def test_an_infinity_is_the_cause_although_the_run_had_jumps_before(tmp_path):
    model = Stock(depth=5)

    def loss_of(model, done):
        if done + 1 == 33:
            model.encoder.layers[2].linear2.weight.data[0, 0] = torch.inf
        return copying_loss(model, done)

    run = train(model, tmp_path, 33, loss_of, lr=0.1, floor_loss=0.5)
    assert {"jump", "large_update"} <= {one.kind for one in precursors(Record(run))}
    explanation = explain(run)
    assert explanation.headline.startswith(
        "Diverged, because a NaN or an infinity arises in layer 2 at step 33,"
    )
    assert [one.title for one in explanation.suggestions] == ["Inspect layer 2"]


@pytest.mark.parametrize(("optimizer", "rate"), [(torch.optim.SGD, 3), (torch.optim.AdamW, 0.1)])
def test_own_loop_with_small_weights_gets_advice_on_its_rate_that_lowers_the_loss(tmp_path, optimizer, rate):
    def trained(rate):
        model = Stock(depth=4)
        for matrix in (parameter for parameter in model.parameters() if parameter.ndim == 2):
            torch.nn.init.normal_(matrix, std=0.02)
        stepper = optimizer(model.parameters(), lr=rate)
        with normlab.Probe(model, tmp_path, optimizer=stepper, floor_loss=2.9) as probe:
            for step in range(40):
                stepper.zero_grad()
                (loss := copying_loss(model, step)).backward()
                probe.step(loss)
                stepper.step()
        return Run(probe.path)

    explanation = explain(run := trained(rate))
    titles = [one.title for one in explanation.suggestions]
    assert explanation.cause.kind in ("large_updates", "collapse")
    assert titles.count("Warm up") == 1 and not any(
        "smaller weights" in title or "longer" in title for title in titles
    )
    assert titles[0] == "Lower the rate" and "factor of ten" in explanation.suggestions[0].reason
    mended = trained(rate / 10)
    before, after = (np.nan_to_num(one.series("loss")[1][-10:].mean(), nan=np.inf) for one in (run, mended))
    assert after < before - 0.05 and mended.summary["outcome"] != "diverged"


@pytest.mark.parametrize(
    ("fault", "kind", "setting"),
    [
        ("adam_eps=1e-1 lr=3e-3", "small_updates", "adam_eps"),
        ("weight_decay=30 lr=3e-3", "shrinking_weights", "weight_decay"),
        ("placement=deep lr=0.04 warmup=0", "large_updates", "lr"),
    ],
)
def test_first_suggestion_changes_the_setting_at_fault_and_lowers_the_loss(tmp_path, fault, kind, setting):
    small = [
        "recipe=classic",
        "depth=2",
        "width=32",
        "seq_len=16",
        "batch_size=8",
        "steps=150",
        "objective=clm",
        "eval.tokens=2048",
    ]
    run = Run(launch(configure(*small, *fault.split(), "logger=none", "threads=1", f"out={tmp_path}")).path)
    explanation = explain(run)
    assert (explanation.cause.kind, explanation.cause.setting) == (kind, setting)
    assert setting in explanation.suggestions[0].changes
    mended = Run(launch(configure(*shlex.split(explanation.suggestions[0].command)[2:])).path)
    assert mended.summary["val_loss"] < run.summary["val_loss"] - 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [
        "recipe=stable placement=post depth=48",
        "placement=post",
        "placement=post depth=48",
        "placement=post depth=12 init=normal lr=3e-3 warmup=0 seed=1",
        "lr=0.3",
        "placement=deep depth=48 width=32 lr=5e-3",
        "placement=deep depth=96 width=32 lr=5e-3 block_lr_scale=0.15",
    ],
)
def test_first_suggestion_mends_a_real_failure_and_keeps_the_method(tmp_path, failure):
    config = configure(
        "recipe=classic", *failure.split(), "stop_dead=true", "logger=none", "threads=1", f"out={tmp_path}"
    )
    explanation = explain(Run(launch(config).path))
    print(explanation.text())
    assert explanation.outcome in ("stalled", "diverged")
    mended = Run(launch(configure(*shlex.split(explanation.suggestions[0].command)[2:])).path)
    print(mended.summary["reason"])
    assert mended.summary["outcome"] == "learned"
    assert (mended.config["placement"], mended.config["depth"]) == (config.placement.name, config.depth)
