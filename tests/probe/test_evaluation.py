import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from normlab.data import Batches, load_corpus
from normlab.model.declared import layout_of
from normlab.model.passes import outermost_norms
from normlab.probe.batch import DeviceBatch
from normlab.probe.evaluation import Evaluation, evenly_spaced, layers_to_drop, probe_rows
from probing import METHODS, loss_of, options, random_batch, small_model
from support import configure


def with_blocks(model, layers):
    other = copy.deepcopy(model).double().eval()
    other.blocks = nn.ModuleList(other.blocks[layer] for layer in layers)
    return other


def first_18_rows(model, batches):
    """The mean loss and the real tokens' input to the head, from the model's ordinary forward pass."""
    losses, hidden = [], []
    model.head.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    for batch, rows in zip(batches, (12, 6), strict=False):
        logits = model(batch.tokens, batch.real).flatten(0, 1)[batch.picked]
        losses.append(F.cross_entropy(logits, batch.targets, reduction="none")[batch.picked // 8 < rows])
        seen = hidden.pop()[:rows]
        hidden.insert(0, seen.flatten(0, 1) if batch.real is None else seen[batch.real[:rows]])
    return torch.cat(losses).mean().item(), torch.cat(hidden).detach()


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("placement", ["pre", "post", "deep"])
def test_update_lens_and_layer_drop_equal_cut_down_models(placement, padded):
    model, config = small_model(f"placement={placement}", "dropout=0.1", "probe.tokens=144")
    batches = [random_batch(config, seed, padded) for seed in range(3)]
    evaluation = Evaluation(layout_of(model), config, batches)
    assert evaluation.measure()[0] == 0
    _, initial = first_18_rows(with_blocks(model, range(3)), batches)
    loss_of(model, batches[0]).backward()
    torch.optim.Adam(model.parameters(), lr=1e-2).step()

    def loss(layers):
        return first_18_rows(with_blocks(model, layers), batches)[0]

    update, lens = evaluation.measure()
    intact, hidden = first_18_rows(with_blocks(model, range(3)), batches)
    assert update.item() == pytest.approx((hidden - initial).square().mean().sqrt().item(), rel=1e-5)
    assert lens.tolist() == pytest.approx([loss([0]), loss([0, 1]), intact], rel=1e-5)
    dropped = [loss(layers) - intact for layers in ([1, 2], [0, 2], [0, 1])]
    assert evaluation.drop_layers()[0].tolist() == pytest.approx(dropped, abs=2e-6)


@pytest.mark.parametrize(("most", "tried"), [(3, [0, 3, 6]), (0, []), (99, list(range(7)))])
def test_layers_that_are_not_tried_have_no_value(most, tried):
    model, config = small_model("depth=7", f"probe.drop_layers={most}")
    deltas, errors = Evaluation(layout_of(model), config, [random_batch(config)]).drop_layers()
    assert errors.isnan().all(), "so few targets say nothing about their noise"
    assert deltas.isfinite().nonzero().flatten().tolist() == tried


def test_evenly_spaced_layers_never_repeat():
    for depth in range(2, 200):
        layers = evenly_spaced(depth, 48)
        assert (len(set(layers)), layers[0], layers[-1]) == (min(depth, 48), 0, depth - 1)


def validation_of(*settings):
    config = configure("seq_len=32", "batch_size=16", "eval.tokens=16384", *settings)
    batches = Batches(load_corpus(config), config).validation()
    return config, [DeviceBatch.of(batch, torch.device("cpu")) for batch in batches]


@pytest.mark.parametrize(
    "settings", ["steps=1", "mask_rate=0.1", "objective=clm", "data.packed=false", "seq_len=8 batch_size=3"]
)
def test_a_short_run_is_measured_on_a_thousand_targets_and_no_more(settings):
    config, validation = validation_of(*settings.split())
    by_row = torch.cat([(b.picked // config.seq_len).bincount(minlength=len(b.tokens)) for b in validation])
    rows = probe_rows(config, validation)
    assert by_row[: rows - 1].sum() < 1024 <= by_row[:rows].sum()


def test_longer_runs_and_longer_sequences_are_measured_on_more_text():
    settings = ("steps=3000", "steps=90000", "seq_len=512")
    assert [probe_rows(*validation_of("objective=clm", one)) for one in settings] == [80, 128, 16]


def test_a_short_run_drops_fewer_layers_unless_the_sample_is_named():
    settings = ["steps=300", "steps=100", "steps=5", "steps=5 probe.tokens=4096", "probe.drop_layers=200"]
    configs = [configure("seq_len=32", "batch_size=16", "steps=300", *one.split()) for one in settings]
    assert [layers_to_drop(config, 4096) for config in configs] == [48, 25, 16, 48, 200]


def test_the_error_of_layer_drop_is_its_scatter_between_samples():
    model, config = small_model("probe.tokens=100000")
    samples = [[random_batch(config, 10 * sample + part) for part in range(8)] for sample in range(40)]
    found = [torch.stack(Evaluation(layout_of(model), config, sample).drop_layers()) for sample in samples]
    deltas, errors = torch.stack(found).unbind(1)
    assert errors.mean(0).tolist() == pytest.approx(deltas.std(0).tolist(), rel=0.3)


@pytest.mark.parametrize("norm", options("norm"))
def test_running_statistics_do_not_count_as_an_update(norm):
    model, config = small_model(f"norm={norm}")
    evaluation = Evaluation(layout_of(model), config, [random_batch(config)])
    loss_of(model, random_batch(config, seed=1))
    assert evaluation.measure()[0] == 0


@pytest.mark.parametrize("method", METHODS)
def test_layer_drop_holds_for_every_method(method):
    model, config = small_model(method)
    batch = random_batch(config, padded=True)
    loss_of(model, batch).backward()
    torch.optim.Adam(model.parameters(), lr=1e-2).step()
    model.set_progress(config.steps)

    grows = method in ("placement=denseformer", "placement=attnres")

    def loss(layers):
        other = with_blocks(model, range(3) if grows else layers)
        # These need a state from every block, so the block stays and its branches give zero.
        for layer in set(range(3)) - set(layers) if grows else ():
            for parameter in (
                *other.blocks[layer].attn.out.parameters(),
                *other.blocks[layer].ffn.down.parameters(),
            ):
                parameter.data.zero_()
        for norm in outermost_norms(other):
            norm.train()
        return loss_of(other, batch).item()

    dropped = [loss(layers) - loss(range(3)) for layers in ([1, 2], [0, 2], [0, 1])]
    assert Evaluation(layout_of(model), config, [batch]).drop_layers()[0].tolist() == pytest.approx(
        dropped, abs=1e-5
    )
