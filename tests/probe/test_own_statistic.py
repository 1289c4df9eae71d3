"""A user's own statistic, under `normlab train` and under Probe."""

import copy
import shutil
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import normlab
from normlab.conformance.runner import run_check
from normlab.trainer import step
from normlab.trainer.launch import launch
from own_loops import Stock, batch, train
from stepping import plain_loss, set_up
from support import QUICK, ROOT, configure


def statistic(name, when, measure, **more):
    attributes = {"name": name, "definition": "A test.", "when": when, "measure": staticmethod(measure)}
    return type("Mine", (normlab.Statistic,), attributes | more)()


def each(measure):
    return lambda layers: [measure(layer) for layer in layers]


def total(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).norm()


def spoil(tensor):
    """Uses the tensor up, and the generator too."""
    return tensor.clone(), tensor.normal_()


def twins():
    """Each repeats a shipped column, from what a user is given."""

    def of_matrices(layer, part):
        return total(spoil(getattr(matrix, part))[0] for matrix in layer.matrices)

    def query(layer):
        return total(spoil(matrix.gradient)[0] for matrix in layer.matrices if matrix.role == "query")

    def entropy(layer):
        uniform = layer.logits.isfinite().sum(-1).log()
        return torch.special.entr(spoil(layer.logits)[0].softmax(-1)).sum() / uniform.sum()

    return [
        statistic("my_stream_mean", "forward", each(lambda layer: spoil(layer.output)[0].mean())),
        statistic("my_attn_entropy", "attention", each(entropy)),
        statistic("my_query_grad_norm", "step", each(query)),
        statistic("my_weight_norm", "details", each(lambda layer: of_matrices(layer, "weight").item())),
        statistic("my_update", "update", each(lambda layer: of_matrices(layer, "update"))),
    ]


def assert_twins_agree(layers):
    layers = layers.assign(update=layers.update_ratio * layers.weight_norm).dropna(subset="weight_norm")
    assert len(layers)
    for one in twins():
        np.testing.assert_allclose(
            layers[one.name], layers[one.name[3:]], rtol=1e-4, atol=1e-7, err_msg=one.name
        )


def trained(out, *settings):
    return normlab.Run(launch(configure(*QUICK, "steps=6", *settings, f"out={out}")).path)


def test_every_moment_gives_the_right_tensors_in_the_trainer_and_changes_nothing(tmp_path, monkeypatch):
    settings = ["data.packed=false", "dropout=0.1", "objective=clm", "activation=swiglu"]
    plain = trained(tmp_path / "plain", *settings)
    monkeypatch.setattr(step, "statistics_of", lambda config: twins())
    run = trained(tmp_path / "own", *settings)
    assert_twins_agree(run.layers)
    assert run.grid("my_query_grad_norm")[0].tolist() == [1, 2, 3, 4, 5, 6]
    assert run.grid("my_update")[0].tolist() == [1, 5, 6]
    assert run.metrics.equals(plain.metrics) and run.summary["notes"] == plain.summary["notes"]


def test_every_moment_gives_the_right_tensors_under_probe_and_changes_nothing(tmp_path):
    def loss_of(model, step):
        tokens, real = batch(step)
        return torch.nn.functional.cross_entropy(model(tokens, real)[real], tokens[real])

    def weights(out, **options):
        run = train(model := Stock(dropout=0.1), out, 6, loss_of, torch.amp.GradScaler("cpu"), **options)
        return run, list(model.parameters())

    (run, probed), (_, plain) = weights(tmp_path, statistics=twins()), weights(None)
    assert_twins_agree(run.layers)
    assert all(map(torch.equal, probed, plain))


def test_a_single_number_is_a_column_of_the_whole_model_and_may_take_further_passes(monkeypatch):
    kept = []
    change = statistic(
        "loss_change",
        "update",
        lambda layers: layers.loss() - kept.pop(),
        before_update=lambda self, layers: kept.append(layers.loss()),
    )
    monkeypatch.setattr(step, "statistics_of", lambda config: [change])
    stepper, batches = set_up("warmup=0")
    before, recorder = copy.deepcopy(stepper.model), stepper.recorder
    measured = stepper(1, batches.train(1))
    old, new = (plain_loss(model, batches.train(1), [])[0].item() for model in (before, stepper.model))
    assert measured.details["loss_change"].item() == pytest.approx(new - old, rel=1e-3)
    assert not recorder.sink.notes.texts


@pytest.mark.parametrize(
    ("when", "measure", "words"),
    [
        ("forward", lambda layers: 1 / 0, "ZeroDivisionError at .*test_own_statistic.py"),
        ("forward", lambda layers: 1.0, "one number for each"),
        ("step", each(lambda layer: layer.matrices[0].weight), "one number for each"),
        ("details", each(lambda layer: layer.matrices[0].update), "known only with"),
        ("update", each(lambda layer: layer.matrices[0].gradient), "gone after the update"),
    ],
)
def test_a_statistic_that_fails_costs_only_its_own_column(when, measure, words, tmp_path):
    with pytest.warns(UserWarning, match=f"lacks mine .*{words}"):
        run = train(Stock(), tmp_path, 2, statistics=statistic("mine", when, measure))
    assert run.layers.equals(train(Stock(), tmp_path, 2).layers)
    assert (run.summary["status"], len(run.summary["notes"])) == ("finished", 1)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (statistic("stream_rms", "step", len), "does not use"),
        (statistic("../up", "step", len), "lower-case"),
        (statistic("mine", "always", len), "choose one of step"),
        (statistic("mine", "step", len, definition=None), "needs a `definition`"),
        ([statistic("mine", "step", len)] * 2, "same name"),
        (normlab.Statistic, "an instance"),
    ],
)
def test_a_statistic_that_cannot_be_recorded_is_refused_at_once(given, words, tmp_path):
    with pytest.raises(normlab.NormlabError, match=words):
        normlab.Probe(Stock(), tmp_path, statistics=given)
    assert not list(tmp_path.iterdir())


def test_the_example_is_one_file_and_one_yaml_and_its_file_belongs_to_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "own_method", tmp_path / "study"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    run = trained("runs", "statistic=quiet", "statistic.below=0.5", "logger=tensorboard")
    steps, values = run.grid("quiet_share")
    # Of Gaussian entries, 38% lie within half a standard deviation of zero.
    assert steps.tolist() == [1, 5, 6] and values == pytest.approx(0.38, abs=0.08)
    events = EventAccumulator(str(run.path)).Reload().Scalars("layer_quiet_share/0001")
    assert [event.value for event in events] == values[:, 1].tolist()
    assert run.summary["statistics"]["quiet_share"]["definition"].startswith("Share of the entries")

    source = tmp_path / "study" / "my_statistic.py"
    source.write_text(source.read_text().replace("layer.output", "layer.outlet"))
    edited = trained("runs", "statistic=quiet", "statistic.below=0.5")
    assert edited.path != run.path and edited.summary["val_loss"] == run.summary["val_loss"]
    assert "my_statistic.py:" in edited.summary["notes"][-1] and "quiet_share" not in edited.layers
    monkeypatch.delitem(sys.modules, "my_statistic", raising=False)
    result = run_check("probes", configure(*QUICK, "statistic=quiet"))
    assert result.status == "failed" and "outlet" in result.message
