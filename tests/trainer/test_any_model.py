"""A user's own module through the trainer, the probes, the scan and the coordinate check."""

import copy
import math
from pathlib import Path

import pytest
import torch
from torch import nn

import normlab
from foreign_models import assert_equal_to_a_plain_loop, fill, loss_of, own
from normlab.cli.main import main
from normlab.config.schema import OF_OUR_MODEL
from normlab.errors import ConfigError, Refused
from normlab.judge import explain
from normlab.model import factory
from normlab.probe.batch import DeviceBatch
from normlab.probe.hooked import HookedEvaluation
from normlab.sweeps.grid import expand
from normlab.sweeps.scan import scan
from normlab.trainer import checkpoints, coordinates
from records import SMOOTH, assert_same_record, train_on
from stepping import length, set_up
from support import QUICK, configure

MINE = "model=mine"
SETTINGS = [MINE, *(one for one in SMOOTH if not one.startswith("activation="))]
OTHERS = """
import torch
from torch import nn


class Stock(nn.Module):
    "PyTorch's own layers: Post-LN, with the tokens on the first axis."

    def __init__(self, vocab_size, depth, width, causal=False, silent=False, last_only=False):
        super().__init__()
        self.causal, self.last_only = causal, last_only
        self.tokens, self.head = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(width, 2, 32, 0.0) for _ in range(depth))
        for layer in self.layers if silent else ():
            nn.init.zeros_(layer.self_attn.out_proj.weight)

    def forward(self, ids, real=None):
        x = self.tokens(ids.T)
        later = torch.ones(len(x), len(x), dtype=torch.bool).triu(1) if self.causal else None
        for layer in self.layers:
            x = layer(x, later, None if real is None else ~real)
        return self.head(x[-1:] if self.last_only else x).transpose(0, 1), None
"""


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    fill(tmp_path)
    (tmp_path / "stock_models.py").write_text(OTHERS)
    monkeypatch.chdir(tmp_path)


def stock(**keys):
    return own("stock", "stock_models.Stock", **keys)


@pytest.mark.parametrize("settings", ["", "accumulate=2 data.packed=false recompute=true"])
def test_twenty_steps_equal_a_plain_loop(settings):
    assert_equal_to_a_plain_loop(MINE, *settings.split())


def test_it_resumes_bit_for_bit():
    (first, batches), (second, _) = (set_up(MINE) for _ in range(2))
    for step in range(1, 7):
        first(step, batches.train(step))
        if step == 3:
            checkpoints.restore(second, copy.deepcopy(checkpoints.snapshot(first, step)))
        elif step > 3:
            second(step, batches.train(step))
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


def test_two_sharded_ranks_give_the_one_process_record():
    assert main(["train", *SETTINGS, "out=one"]) == 0
    train_on(2, *SETTINGS, "parallel=fsdp", "out=two")
    [alone], [sharded] = normlab.load_runs("one"), normlab.load_runs("two")
    assert alone.summary["parameters"] == sum(p.numel() for p in normlab.load_model(alone.path).parameters())
    assert {"update_ratio", "query_grad_norm", "attn_entropy", "lens_loss", "drop_loss_delta"} < {
        *alone.layers
    }
    assert OF_OUR_MODEL & alone.config.keys() == {"heads"}
    assert sharded.checkpoints[4].with_suffix(".shards").is_dir()
    assert_same_record(sharded, alone)


def test_the_details_the_lens_and_layer_drop_follow_their_definitions():
    stepper, batches = set_up(MINE, "model.std=0.2", "probe.tokens=128")
    model, batch = stepper.model, DeviceBatch.of(batches.validation()[0], torch.device("cpu"))
    probes = HookedEvaluation(stepper.layout, stepper.config, [batch])
    details, (_, lens), (drops, _) = (
        stepper.recorder.extra_pass(batch, 32),
        probes.measure(),
        probes.drop_layers(),
    )

    def stream(layers):
        return nn.Sequential(*layers)(model.tokens(batch.tokens) + model.positions.weight)

    def loss(layers):
        return batch.losses(model.head(model.ln_f(stream(layers))).flatten(0, 1)).mean().item()

    layers = list(model.layers)
    assert lens.tolist() == pytest.approx([loss(layers[: n + 1]) for n in range(3)], rel=1e-5)
    assert drops.tolist() == pytest.approx(
        [loss(layers[:n] + layers[n + 1 :]) - loss(layers) for n in range(3)], abs=1e-5
    )
    x, layer = stream(layers[:2]), layers[2]
    attended = layer.attn(layer.ln_1(x))
    q, k, _ = layer.attn.c_attn(layer.ln_1(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
    expected = {
        "attn_branch_ratio": attended.norm() / x.norm(),
        "ffn_branch_ratio": layer.mlp(layer.ln_2(x + attended)).norm() / (x + attended).norm(),
        "ffn_norm_input_rms": (x + attended).square().mean().sqrt(),
        "attn_max_logit": (q @ k.mT / math.sqrt(8)).tril().abs().amax(),
    }
    for name, value in expected.items():
        assert details[name][2].item() == pytest.approx(value.item(), rel=1e-4), name


def test_norms_on_the_stream_are_found_and_padding_is_hidden():
    stepper, batches = set_up(stock(), "data.packed=false", "seq_len=256")
    model, layout = stepper.model, stepper.layout
    passed = {name for name, p in model.named_parameters() if layout.roles[p].on_stream}
    assert passed == {name for name, _ in model.named_parameters() if ".norm" in name}
    assert not any(role.on_stream for role in set_up(MINE)[0].layout.roles.values())
    batch = DeviceBatch.of(batches.train(1), torch.device("cpu"))
    assert not batch.real.all()
    logits = [
        layout.logits(ids, batch.real, batch.picked) for ids in (batch.tokens, batch.tokens * batch.real)
    ]
    torch.testing.assert_close(*logits)
    # Post-LN leaves each token at an RMS of 1.
    assert stepper(1, batches.train(1)).layers["stream_rms"].tolist() == pytest.approx([1, 1, 1], rel=1e-3)
    assert not stepper.recorder.sink.notes.failed and not stepper.exact.sees_all


def test_a_step_with_huge_logits_is_taken_again():
    stepper, batches = set_up(MINE)
    assert stepper.exact.sees_all and "exact_attention" not in stepper(1, batches.train(1)).occasional
    stepper.model.layers[1].attn.c_attn.weight.detach().mul_(1e5)
    assert "exact_attention" in stepper(2, batches.train(2)).occasional


@pytest.mark.parametrize(
    ("keys", "settings", "complaint"),
    [
        ({}, "objective=clm", "sees later tokens"),
        ({"silent": True}, "objective=clm", "sees later tokens"),
        ({"last_only": True}, "", "at every position"),
        ({}, "placement=deep", "normlab's own model"),
        ({}, "heads=4", "normlab's own model"),
        ({}, "qk_clip=10", "normlab's own model"),
        ({}, "parametrization=mup", "Use parametrization=stream_rates"),
        (None, "objective=mlm data.packed=false", "attend to padding"),
        (None, "head_lr_scale=2", "tied"),
    ],
)
def test_what_cannot_be_right_is_refused(keys, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        set_up(MINE if keys is None else stock(**keys), *settings.split())


def test_the_check_for_later_tokens_leaves_the_weights_and_notes_a_one_sided_model():
    config = configure(*QUICK, stock(causal=True, silent=True))
    layout = factory.build(config, 259)
    torch.testing.assert_close(
        layout.model.state_dict(), factory.new_model(config, 259).state_dict(), rtol=0, atol=0
    )
    assert "add objective=clm" in layout.notes[0]


def test_a_sweep_trains_it_once_beside_the_placements():
    configs = expand(["model=normlab,mine", "placement=pre,post"]).configs
    assert [config.flat().get("placement") for config in configs] == ["pre", "post", None]
    with pytest.raises(Refused, match="normlab's own model"):
        expand([MINE, "placement=pre,post"])


@pytest.mark.parametrize("fault", ["lr=30", "lr=1e-7", "optimizer=adamw lr=0.3 warmup=0 depth=14"])
def test_all_advice_can_be_followed(fault, monkeypatch):
    assert main(["train", stock(), *QUICK, "steps=100", *fault.split(), "out=runs"]) == 0
    [run] = normlab.load_runs(Path("runs"))
    commands = [one.settings for one in explain(run).suggestions if one.changes]
    assert commands
    for settings in commands:
        configure(*(f"{key}={value}" for key, value in settings.items()))
    # Also where the model's files are not at hand.
    monkeypatch.chdir("configs")
    [elsewhere] = normlab.load_runs(Path("..", "runs"))
    advised = {key.partition(".")[0] for one in explain(elsewhere).suggestions for key in one.changes}
    assert advised and not advised & OF_OUR_MODEL


def test_the_scan_measures_it():
    stepper, batches = set_up(MINE)
    model, batch = factory.new_model(stepper.config, 259), batches.train(1)
    [row] = scan([stepper.config]).to_dict("records")
    loss_of(model, batch)[0].backward()
    entering = model.tokens(torch.from_numpy(batch.inputs)) + model.positions.weight
    growth = nn.Sequential(*model.layers)(entering).norm() / entering.norm()
    assert row["stream_growth"] == pytest.approx(growth.item(), rel=1e-5)
    assert row["last_ffn_out_grad_norm"] == pytest.approx(length([model.layers[-1].mlp[2].weight]), rel=1e-5)
    assert 0 < row["adam_matrix_update"] < math.inf


def test_the_coordinate_check_measures_it():
    stepper, batches = set_up(MINE, "steps=2", "warmup=0")
    start, _, last = coordinates.measure(stepper.config, 1, print)
    model, initial_head = stepper.model, copy.deepcopy(stepper.model.head)
    for step in (1, 2):
        stepper(step, batches.train(step))
    entering = model.tokens(torch.from_numpy(batches.validation()[0].inputs)) + model.positions.weight
    hidden = model.ln_f(nn.Sequential(*model.layers)(entering))
    assert start["stream_change"] == start["logits_change"] == 0
    change = (model.head(hidden) - initial_head(hidden)).abs().mean()
    assert last["logits_change"] == pytest.approx(change.item(), rel=1e-4)
