"""A user's own attention, a placement that reads earlier states, and the numbers that a method records."""

import math

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import normlab
from methods import SMALL, batch, small
from normlab.conformance import CHECKS, run_check
from normlab.errors import Refused
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.model.placements.pre import Pre, PreConnection
from normlab.optim.qk_clip import QKClip
from normlab.probe import activations
from normlab.probe.evaluation import Evaluation
from normlab.probe.statistics import attention, matrices
from normlab.trainer.launch import launch
from probing import details_of as details_on
from probing import random_batch, small_model
from support import QUICK, configure


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(group, target, more="", *settings):
        (tmp_path / "configs" / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / "configs" / group / "mine.yaml").write_text(f"_target_: own_methods.{target}\n{more}")
        return Encoder(configure(*SMALL, "batch_size=12", f"{group}=mine", *settings), 23)

    return write


def details_of(model, padded=False):
    return details_on(model, random_batch(model.config, padded=padded))


def test_own_logits_are_the_ones_that_run_and_are_recorded(own):
    model, seen = own("attention", "Capped", "soft_cap: 0.5"), []
    assert details_of(model)["attn_max_logit"].tolist() == [0.5] * 3
    attend = model.blocks[0].attn.attend
    attend.register_forward_hook(lambda _, inputs, output: seen.append((*inputs[:3], output[0])))
    model(batch()[0])
    q, k, v, mixed = seen[0]
    torch.testing.assert_close(mixed, (q @ k.mT / math.sqrt(8)).clamp(-0.5, 0.5).softmax(-1) @ v)


def test_own_logits_keep_their_positions_when_queries_are_sampled(own, monkeypatch):
    monkeypatch.setattr(activations, "MOST_QUERIES", 4)
    model = own("attention", "Windowed", "soft_cap: 1e-6")
    # The cap leaves uniform weights within the window. Of queries 0, 2, 4 and 6, only 0 sees key 0.
    assert details_of(model)["attn_first_token"].tolist() == pytest.approx([0.5 / 4] * 3, abs=1e-5)


def test_inputs_and_output_equal_scaled_weights(own):
    mine = own("attention", "Doubled", "", "bias=false").double()
    plain = Encoder(configure(*SMALL, "bias=false"), 23).double()
    for block in plain.blocks:
        matrices = dict(block.matrices())
        matrices["query"] *= 2
        matrices["value"] *= 1.5
    torch.testing.assert_close(mine(*batch(padded=True)), plain(*batch(padded=True)))


def test_an_attention_with_its_own_forward_gets_no_statistics_of_logits_that_it_may_not_use(own):
    model = own("attention", "OwnForward", "soft_cap: 0.0")
    found = details_of(model)
    assert not {"attn_entropy", "attn_max_logit", "attn_first_token"} & set(found) and "stream_mean" in found
    with pytest.raises(Refused, match="overrides forward"):
        QKClip(layout_of(model), 1.0)
    with pytest.raises(Refused, match="overrides forward"):
        own("attention", "OwnForward", "soft_cap: 0.0", "attention.soft_cap=5")


def test_a_stream_that_grows_as_one_tensor_passes_the_checks_and_drops_layers_like_pre_ln(own):
    model = own("placement", "Stacked")
    assert {run_check(name, model.config).status for name in CHECKS if name != "compile"} == {"passed"}
    data = [random_batch(model.config, padded=True)]
    pre = Encoder(configure(*SMALL, "batch_size=12"), 23)
    torch.testing.assert_close(
        *(Evaluation(layout_of(m), m.config, data).drop_layers()[0] for m in (model, pre))
    )
    assert model.parts_to_compile()[:2] == [model.blocks[0].attn, model.blocks[0].ffn]
    assert pre.parts_to_compile() == list(pre.blocks)


@pytest.mark.parametrize("placement", ["denseformer", "attnres"])
def test_backward_keeps_no_copy_of_the_earlier_states(placement):
    def held(settings):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            logits = small(settings, "depth=24")(torch.zeros(8, 8, dtype=torch.long))
        assert logits.requires_grad
        return sum(storages.values())

    full = " placement.groups=0" * (placement == "attnres")
    # Attention Residuals keep one key for each source. A copy of the sources for each mix would give over 2.
    assert held(f"placement={placement}{full}") < 1.75 * held("placement=pre")


def recording(monkeypatch, record):
    write = PreConnection.write

    def and_record(self, stream, update, memo):
        record(self, update)
        return write(self, stream, update, memo)

    monkeypatch.setattr(PreConnection, "write", and_record)


def test_a_recorded_tensor_is_averaged_over_real_tokens_and_over_a_layers_calls(monkeypatch):
    seen = []
    recording(monkeypatch, lambda link, update: (link.record("energy", update**2), seen.append(update)))
    model, config = small_model("depth=1")
    found, real = details_of(model, padded=True), random_batch(config, padded=True).real[:3]
    # The probe's pass comes last. It writes each update, and then zeros, which must not count.
    expected = sum(update[real].square().mean() for update in (seen[-4], seen[-2])) / 2
    assert found["energy"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [("stream_rms", (), "does not use"), ("../up", (), "lower-case"), ("fine", (2, 2), "shape (2, 2)")],
)
def test_the_check_names_a_record_that_cannot_be_kept(name, shape, words, monkeypatch):
    recording(monkeypatch, lambda link, update: link.record(name, torch.ones(shape)))
    result = run_check("probes", configure(*SMALL))
    assert result.status == "failed" and words in result.message


def test_recorded_numbers_reach_the_run_and_tensorboard(tmp_path):
    settings = ["placement=prores", "placement.warmup=8", "logger=tensorboard", f"out={tmp_path}"]
    run = normlab.Run(launch(configure(*QUICK, *settings)).path)
    steps, values = run.grid("branch_scale")
    assert values.tolist() == [[min(1, (step - 1) / (8 * block)) for block in (1, 2)] for step in steps]
    assert run.layers.query("step == 5")["branch_scale"].tolist() == [0.5, 0.25]
    events = EventAccumulator(str(run.path)).Reload()
    assert [event.value for event in events.Scalars("layer_branch_scale/0001")] == values[:, 1].tolist()


@pytest.mark.parametrize(
    ("owner", "name", "lost"),
    [
        (Evaluation, "__init__", {"lens_loss", "drop_loss_delta"}),
        (Evaluation, "measure", {"lens_loss"}),
        (Evaluation, "drop_layers", {"drop_loss_delta"}),
        (attention, "_visible", {"attn_entropy"}),
        (matrices, "spectral_norms", {"spectral_norm"}),
        (torch, "_foreach_sub_", {"update_ratio"}),
    ],
)
def test_a_diagnostic_that_fails_costs_neither_result_nor_checkpoint(
    owner, name, lost, tmp_path, monkeypatch
):
    def train(out):
        return normlab.Run(launch(configure(*QUICK, "steps=6", f"out={tmp_path / out}")).path)

    sound = train("sound")
    monkeypatch.setattr(owner, name, lambda *args: 1 / 0)
    run = train("failing")
    assert (run.summary["status"], list(run.checkpoints)) == ("finished", [6])
    assert run.summary["val_loss"] == sound.summary["val_loss"]
    (note,) = set(run.summary["notes"]) - set(sound.summary["notes"])
    assert "ZeroDivisionError at" in note and "test_seams.py" in note
    watched = {"lens_loss", "drop_loss_delta", "attn_entropy", "spectral_norm", "update_ratio", "stream_rms"}
    assert watched - set(run.layers.dropna(axis=1, how="all")) == lost


def test_a_view_that_fails_costs_only_the_streams_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(Pre, "view", lambda self, stream: stream if stream.shape[1] == 2 else 1 / 0)
    run = normlab.Run(launch(configure(*QUICK, "steps=6", f"out={tmp_path}")).path)
    assert run.summary["status"] == "finished" and run.summary["findings"] == []
    assert run.layers["stream_rms"].isna().all() and run.layers["grad_norm"].notna().all()


def test_a_list_for_a_stream_is_refused(monkeypatch):
    monkeypatch.setattr(Pre, "enter", lambda self, embedded: [embedded])
    with pytest.raises(normlab.NormlabError, match=r"gives a list.*tuple"):
        small()(*batch())


@pytest.mark.parametrize("method", ["placement=post", "placement=denseformer", "shortcut=projection"])
def test_recomputation_does_not_change_which_norms_lie_on_the_stream(method):
    assert len(small(method, "recompute=true").stream_norms) == len(small(method).stream_norms)
