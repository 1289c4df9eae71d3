"""Loops and models in which a naive probe records a wrong number, each against a plain computation."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import normlab
from normlab.errors import ConfigError
from normlab.judge import explain
from normlab.runs import Run
from own_loops import Stock, batch, copying_loss, hooks, train


class Residual(nn.Module):
    def __init__(self, dtype=None):
        super().__init__()
        self.linear = nn.Linear(4, 4, dtype=dtype)

    def forward(self, x):
        return x + 0.3 * self.linear(x).tanh()


def stack(block=Residual, depth=3, **options):
    torch.manual_seed(0)
    return nn.Sequential(*(block(**options) for _ in range(depth)))


def inputs(step=0):
    return torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(step))


def norm(tensors):
    return math.sqrt(sum(tensor.abs().double().square().sum().item() for tensor in tensors))


def gradient_norm(module):
    return norm(p.grad for p in module.parameters() if p.grad is not None)


def one_step(model, out, backward, **options):
    with normlab.Probe(model, out, **options) as probe:
        probe.step(backward(model))
    return Run(probe.path)


def stream_gradients(model, loss_of):
    """Of an unprobed twin, in one backward pass."""
    outputs, x = [], inputs()
    for block in copy.deepcopy(model):
        outputs.append(x := block(x))
    return [norm([grad]) for grad in torch.autograd.grad(loss_of(x), outputs)]


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("first", ["other steps", "other unscales", "half unscales", "all unscale"])
def test_a_scaler_that_is_shared_unscales_only_some_gradients(first, given, tmp_path):
    model, other, scaler = stack(), nn.Linear(4, 1), torch.amp.GradScaler("cpu")
    twin = copy.deepcopy(model)
    other(twin(inputs())).square().mean().backward()
    own = [torch.optim.SGD(part.parameters()) for part in (model[:1], model[1:])]
    others = torch.optim.SGD(other.parameters())

    def backward(model):
        scaler.scale(loss := other(model(inputs())).square().mean()).backward()
        if first == "other steps":
            scaler.step(others)
        for optimizer in {"other unscales": [others], "half unscales": own[:1], "all unscale": own}.get(
            first, []
        ):
            scaler.unscale_(optimizer)
        return loss

    run = one_step(model, tmp_path, backward, scaler=scaler, optimizer=own if given else None)
    assert run.layers.grad_norm.tolist() == pytest.approx(list(map(gradient_norm, twin)), rel=1e-5)


@pytest.mark.parametrize("recompute", [False, True])
def test_backward_passes_through_one_forward_pass_add_up(recompute, tmp_path):
    parts = (lambda y: y.sum(), lambda y: -0.9 * y.sum(), lambda y: 1e-3 * y.square().sum())
    expected = stream_gradients(model := stack(), lambda y: sum(part(y) for part in parts))

    def backward(model):
        y = inputs()
        for block in model:
            y = checkpoint(block, y, use_reentrant=False) if recompute else block(y)
        for part in parts:
            part(y).backward(retain_graph=part is not parts[-1])
        return 1.0

    assert one_step(model, tmp_path, backward).layers.stream_grad_norm.tolist() == pytest.approx(
        expected, rel=1e-4
    )


def test_a_sum_that_reentrant_checkpointing_hides_is_left_out(tmp_path):
    def backward(model):
        y = checkpoint(model, inputs().requires_grad_(), use_reentrant=True)
        y.sum().backward(retain_graph=True)
        y.mean().backward()
        return 1.0

    run = one_step(stack(), tmp_path, backward)
    assert run.layers.stream_grad_norm.isna().all()
    assert "retain_graph" in run.summary["notes"][0]


@pytest.mark.parametrize(
    "extra", ["autograd.grad", "autograd.grad apart", "zero_grad", "zero_grad, same graph"]
)
def test_a_backward_pass_that_is_no_part_of_the_update_does_not_count(extra, tmp_path):
    expected = stream_gradients(model := stack(), lambda y: y.square().mean())

    def backward(model):
        x = inputs().requires_grad_()
        y = model(x)
        other = y if extra in ("autograd.grad", "zero_grad, same graph") else model(x)
        if "autograd" in extra:
            torch.autograd.grad(other.sum(), x, create_graph=True)
        else:
            other.sum().backward(retain_graph=True)
            model.zero_grad()
        y.square().mean().backward()
        return 1.0

    assert one_step(model, tmp_path, backward).layers.stream_grad_norm.tolist() == pytest.approx(
        expected, rel=1e-5
    )


class Droppable(Residual):
    def forward(self, x, way=None):
        return (
            x
            if way == "returns its input"
            else x + 0 * self.linear(x)
            if way == "times 0"
            else super().forward(x)
        )


def train_with_layerdrop(out, way, poisoned_at=None, set_to_none=True):
    model, dropped = stack(Droppable, 4), np.random.default_rng(0).random((60, 4)) < 0.3
    dropped[:, 3], dropped[20:27, 1], dropped[40] = False, True, [True, False, False, False]
    optimizer = torch.optim.AdamW(model.parameters())
    with normlab.Probe(model, out, optimizer=optimizer) as probe:
        for step, drops in enumerate(dropped):
            if step == poisoned_at:
                model[2].linear.weight.data[0, 0] = math.nan
            x = inputs(step)
            for block, drop in zip(model, drops, strict=True):
                x = block(x) if not drop else x if way == "not called" else block(x, way)
            (loss := x.square().mean()).backward()
            probe.step(loss)
            optimizer.step()
            optimizer.zero_grad(set_to_none)
    return Run(probe.path), dropped


@pytest.mark.parametrize(
    ("way", "set_to_none"),
    [("not called", True), ("not called", False), ("returns its input", True), ("times 0", True)],
)
def test_layers_that_are_dropped_at_random_have_not_vanished(way, set_to_none, tmp_path):
    run, dropped = train_with_layerdrop(tmp_path, way, set_to_none=set_to_none)
    assert run.summary["findings"] == []
    norms = run.grid("grad_norm")[1]
    assert ((norms == 0 if way == "times 0" else np.isnan(norms)) == dropped).all()


def test_a_nan_is_not_blamed_on_a_layer_that_was_dropped(tmp_path):
    run, _ = train_with_layerdrop(tmp_path, "not called", poisoned_at=40)
    assert [(found["kind"], found["step"], found["layers"]) for found in run.summary["findings"]] == [
        ("non_finite", 41, [2])
    ]


@pytest.mark.parametrize("joined", ["by the next block", "by the model", "never"])
def test_a_second_output_of_the_streams_shape_may_be_the_residual(joined, tmp_path):
    class Pair(Residual):
        def forward(self, x, residual=None):
            x = x if residual is None else x + residual
            return (super().forward(x), x.softmax(-1)) if joined == "never" else (self.linear(x), x + 0)

    sizes = []

    def backward(model):
        state = (5 * inputs(),)
        for block in model:
            state = block(*state)
            state = {"by the model": (sum(state),), "never": state[:1]}.get(joined, state)
            sizes.append(sum(state).square().mean().sqrt().item())
        (loss := sum(state).sum()).backward()
        return loss

    run = one_step(stack(Pair), tmp_path, backward)
    if joined == "never":
        assert run.layers.stream_rms.tolist() == pytest.approx(sizes)
    else:
        assert not [name for name in run.layer_columns if name.startswith(("stream", "token", "angular"))]
        assert "a branch and a residual" in explain(run).text(500)


def test_complex_parameters_have_their_norms(tmp_path):
    model = stack(dtype=torch.complex64)
    before, optimizer = copy.deepcopy(model), torch.optim.AdamW(model.parameters())
    with normlab.Probe(model, tmp_path, optimizer=optimizer) as probe:
        (loss := model(inputs().to(torch.complex64)).abs().mean()).backward()
        probe.step(loss)
        optimizer.step()
    layers = Run(probe.path).layers
    assert layers.grad_norm.tolist() == pytest.approx(list(map(gradient_norm, model)), rel=1e-5)
    old, new = before[1].linear.weight, model[1].linear.weight
    assert layers.update_ratio[1] == pytest.approx(norm([new - old]) / norm([old]), rel=1e-4)
    assert layers.grad_rms_over_eps[1] == pytest.approx(norm([new.grad]) / 32**0.5 / 1e-8, rel=1e-5)


def test_parameters_may_be_empty_quantised_offloaded_or_of_any_precision(tmp_path):
    model = stack()
    model[0].empty = nn.Parameter(torch.ones(0, 3))
    model[1].packed = nn.Parameter(torch.ones(4, 4, dtype=torch.uint8), requires_grad=False)
    model[2].gain = nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
    model[2].offloaded = nn.Linear(2, 2, device="meta").requires_grad_(False)
    largest = torch.linalg.matrix_norm(model[0].linear.weight.double(), 2).item()

    def backward(model):
        (loss := model[2].gain * model(inputs()).sum()).backward()
        return loss

    run = one_step(model, tmp_path, backward)
    assert run.layers.grad_norm.tolist() == pytest.approx(list(map(gradient_norm, model)), rel=1e-5)
    assert run.layers.weight_norm.isna().tolist() == [False, True, True]
    assert run.layers.spectral_norm[0] == pytest.approx(largest, rel=1e-4)
    assert "failed" not in " ".join(run.summary["notes"])


@pytest.mark.parametrize("batch_first", [True, False])
def test_rows_that_are_all_padding_are_passed_over(batch_first, tmp_path):
    tokens, real = batch(0)
    real[0] = False

    def layers(rows):
        def loss_of(model, _):
            return F.cross_entropy(model(tokens[rows], real[rows])[real[rows]], tokens[real])

        return train(Stock(batch_first=batch_first), tmp_path, 1, loss_of).layers

    padded = layers(slice(None))
    assert padded.notna().all(axis=None)
    np.testing.assert_allclose(padded, layers(slice(1, None)), rtol=1e-4, atol=1e-6)


def accumulate(out, every, skip=lambda step: False, scaler=None):
    model = stack()
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    with normlab.Probe(model, out, optimizer=optimizer, scaler=scaler, floor_loss=50) as probe:
        for step in range(1, 13):
            scaler.scale(loss := 1e3 ** scaler.is_enabled() * model(inputs(step)).square().mean()).backward()
            probe.step(loss)
            if step % every == 0:
                if not skip(step):
                    scaler.step(optimizer)
                    scaler.update()
                optimizer.zero_grad()
    return Run(probe.path)


@pytest.mark.parametrize("every", [2, 4, 12])
def test_a_step_for_each_micro_batch_is_warned_of_and_not_called_learned(every, tmp_path):
    with pytest.warns(UserWarning, match="once for each update") as caught:
        run = accumulate(tmp_path, every)
    assert (len(caught), run.summary["outcome"]) == (1, "undecided")
    assert "more often than the optimiser" in explain(run).text(500)


@pytest.mark.filterwarnings("error")
def test_updates_that_the_loop_or_the_scaler_skips_are_no_micro_batches(tmp_path):
    assert accumulate(tmp_path, 1, skip=lambda step: step in (3, 9)).summary["outcome"] == "learned"
    assert accumulate(tmp_path, 1, scaler=torch.amp.GradScaler("cpu", 2.0**127)).metrics.skipped.sum() > 4


def test_each_matrix_has_the_eps_of_its_own_optimiser_and_muon_has_none(tmp_path):
    def layers(make):
        model = stack()
        optimizers = make([block.linear.weight for block in model])
        (loss := model(inputs()).sum()).backward()
        run = one_step(model, tmp_path, lambda _: loss, optimizer=optimizers)
        return run, [norm([block.linear.weight.grad]) / 4 for block in model]

    assert "grad_rms_over_eps" not in layers(torch.optim.Muon)[0].layer_columns
    run, rms = layers(
        lambda w: [
            torch.optim.Muon(w[:1], lr=0.5),
            torch.optim.AdamW([{"params": w[1:2]}, {"params": w[2:], "eps": 1e-4}], lr=0.25),
        ]
    )
    np.testing.assert_allclose(
        run.layers.grad_rms_over_eps, [np.nan, rms[1] / 1e-8, rms[2] / 1e-4], rtol=1e-5
    )
    assert run.metrics[["lr", "lr_2"]].iloc[0].tolist() == [0.5, 0.25]


def test_the_update_ratio_of_an_adapter_is_over_the_trained_weights(tmp_path):
    model = Stock()
    for block in model.encoder.layers:
        block.requires_grad_(False).linear2.requires_grad_(True)
    before = copy.deepcopy(model)
    layers = train(model, tmp_path, steps=1).layers
    old, new = (each.encoder.layers[1].linear2.weight for each in (before, model))
    assert layers.update_ratio[1] == pytest.approx(norm([new - old]) / norm([old]), rel=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("where", ["inside", "after", "before"])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.LBFGS])
def test_a_closure_gives_one_row_for_each_update(kind, where, tmp_path):
    model, seen = stack(), []
    optimizer = kind(model.parameters(), lr=0.1)

    def closure():
        optimizer.zero_grad()
        (loss := model(inputs(step)).square().mean()).backward()
        if len(seen) == step:
            seen.append([loss.item(), gradient_norm(model), model[0].linear.weight.detach().clone()])
        if where == "inside":
            probe.step(loss)
        return loss

    first_stream = stream_gradients(model, lambda y: y.square().mean())
    with normlab.Probe(model, tmp_path, optimizer=optimizer) as probe:
        for step in range(5):
            if where == "before":
                probe.step(closure())
            loss = optimizer.step(closure) if step % 2 else optimizer.step(closure=closure)
            if where == "after":
                probe.step(loss)
    run = Run(probe.path)
    np.testing.assert_allclose(run.metrics[["loss", "grad_norm"]], [row[:2] for row in seen], rtol=1e-5)
    np.testing.assert_allclose(run.grid("stream_grad_norm")[1][0], first_stream, rtol=1e-5)
    weights = [*(row[2] for row in seen), model[0].linear.weight]
    ratios = [norm([weights[at + 1] - weights[at]]) / norm([weights[at]]) for at in (0, 4)]
    np.testing.assert_allclose(run.grid("update_ratio")[1][:, 0], ratios, rtol=1e-4)


def test_logged_values_join_their_step_and_the_validation_loss_decides(tmp_path):
    model = stack()
    with normlab.Probe(model, tmp_path, floor_loss=5) as probe:
        for step in range(1, 13):
            (loss := model(inputs()).square().mean()).backward()
            probe.step(loss)
            if step % 4 == 0:
                probe.log(val_loss=torch.tensor([step]), **{"../täg": np.float32(0.5), "self": 2**40 + 1})
            if step == 9:
                probe.log(val_loss=1)
        probe.log(val_loss=7.5)
        for bad, message in (({"loss": 1}, "records loss itself"), ({"text": "a"}, "single numbers")):
            with pytest.raises(ConfigError, match=message):
                probe.log(**bad)
    run = Run(probe.path)
    assert [part.tolist() for part in run.series("val_loss")] == [[4, 8, 9, 12], [4, 8, 1, 7.5]]
    assert run.metrics.iloc[3][["../täg", "self"]].tolist() == [0.5, 2**40 + 1]
    assert (len(run.metrics), run.summary["val_loss"]) == (12, 7.5)
    assert run.summary["reason"].startswith("Validation loss 7.500 is 2.500 nats above")


@pytest.mark.parametrize(
    ("broken", "steps", "lost"),
    [
        ("normlab.probe.statistics.stream._near_one", 12, "token_similarity"),
        ("normlab.external.activations.attention_statistics", 12, "stream_rms"),
        ("normlab.external.stream_gradient.norms", 12, "stream_grad_norm"),
        ("normlab.probe.matrices.Matrices.norms", 12, "weight_norm"),
        ("torch._foreach_sub_", 12, "update_ratio"),
        ("normlab.probe.weights.Weights.gradient_norms", 6, "grad_norm"),
        ("normlab.runs.RunWriter.append", 0, "grad_norm"),
    ],
)
def test_a_fault_of_the_probes_own_costs_columns_and_never_the_training(
    broken, steps, lost, tmp_path, monkeypatch
):
    def fail(*_):
        raise MemoryError("out of tea")

    def loss_of(model, step):
        if step == 6:
            monkeypatch.setattr(broken, fail)
        return copying_loss(model, step)

    model, plain = Stock(), Stock()
    train(plain, None, 12)
    with pytest.warns(UserWarning, match="MemoryError at .*: out of tea"):
        run = train(model, tmp_path, 12, loss_of)
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    assert not hooks(model)
    assert (run.last_step, run.summary["findings"]) == (steps, [])
    assert run.summary["status"] == ("finished" if steps == 12 else "interrupted")
    assert not np.isfinite(run.grid(lost, after=9)[1]).any()
    assert "out of tea" in run.summary["notes"][0]


def test_a_later_step_without_gradients_has_no_row(tmp_path):
    model = stack()
    with normlab.Probe(model, tmp_path) as probe, warnings.catch_warnings(action="ignore"):
        for step in range(3):
            model.zero_grad()
            if step != 1:
                model(inputs()).sum().backward()
            probe.step(1.0)
    assert Run(probe.path).metrics.step.tolist() == [1, 3]


def test_gradients_that_were_clipped_first_are_warned_of(tmp_path):
    model = stack()
    with pytest.warns(UserWarning, match="after clipping"), normlab.Probe(model, tmp_path) as probe:
        for step in range(3):
            model.zero_grad()
            (loss := model(inputs(step)).square().sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            probe.step(loss)
