"""What normlab says of other people's models: only what the record shows, and never a rate from its own toy runs."""

import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import normlab
from normlab.judge import explain
from normlab.runs import Run, RunWriter
from own_loops import Stock, batch, copying_loss, train

SIZES = {"vocab_size": 23, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2}


def built(kind, config):
    torch.manual_seed(0)
    return kind(config).train()


def classifier():
    config = hf.BertConfig(**SIZES, num_labels=4, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return built(hf.BertForSequenceClassification, config)


def classifying(model, step):
    tokens, real = batch(step)
    return model(tokens, attention_mask=real, labels=tokens[:, 0] % 4).loss


def llama():
    return built(hf.LlamaForCausalLM, hf.LlamaConfig(**SIZES))


def t5():
    config = hf.T5Config(
        vocab_size=23, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, dropout_rate=0
    )
    config.decoder_start_token_id = 0
    return built(hf.T5ForConditionalGeneration, config)


def predicting(model, step):
    tokens, real = batch(step)
    return model(tokens, attention_mask=real, labels=tokens.where(real, -100)).loss


def kinds(run):
    return {finding["kind"]: finding for finding in run.summary["findings"]}


def titles(run):
    return [one.title for one in explain(run).suggestions]


def entropy(labels):
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return -(shares * np.log(shares)).sum()


def test_small_updates_are_no_fault_and_the_verdict_says_what_was_checked(tmp_path):
    run = train(classifier(), tmp_path, 25, classifying, lr=5e-5)
    explanation = explain(run)
    assert explanation.cause is None and not any("rate" in title for title in titles(run))
    assert re.search("Checked: NaNs.*Not checked: overfitting; whether another rate", explanation.text(999))
    labels = torch.cat([batch(step)[0][:, 0] % 4 for step in range(25)])
    assert run.summary["floor_loss"] == pytest.approx(entropy(labels))


def test_weights_that_hardly_change_get_a_direction_but_no_number(tmp_path):
    assert titles(train(classifier(), tmp_path, 20, classifying, lr=1e-8))[0] == "Raise the rate"


def test_the_floor_is_that_of_the_shifted_labels_and_only_of_a_plain_mean(tmp_path):
    labels = torch.cat([tokens[:, 1:][real[:, 1:]] for tokens, real in map(batch, range(2))])
    assert train(llama(), tmp_path, 2, predicting).summary["floor_loss"] == pytest.approx(entropy(labels))
    assert train(llama(), tmp_path, 2, lambda *given: predicting(*given) / 4).summary["floor_loss"] is None


def fine_tuning(path, loss, similarity, rates=1e-3, starves=False):
    """A made-up record, with the noise of small batches."""
    steps = np.arange(1, len(loss) + 1)
    loss = loss + np.random.default_rng(0).normal(0, 0.05, len(loss))
    with RunWriter(path) as writer:
        writer.begin({"name": "tuning", "depth": 2, "lr": float(np.max(rates))}, source="probe")
        writer.append("steps", ["loss", "lr"], steps, np.stack([loss, rates + 0 * loss], 1))
        writer.append(
            "details", ["token_similarity"], [1, 5, 10, 20], np.tile(similarity, (2, 1)).T[..., None]
        )
        first = np.where((steps > 7) & starves, 0.002, 0.4)
        writer.append("layers", ["grad_norm"], steps, np.stack([first, np.ones(len(steps))], 1)[..., None])
        writer.update(status="finished", floor_loss=4.3, floor_from_labels=True)
    return Run(path)


@pytest.mark.parametrize(
    ("loss", "similarity", "rates", "outcome", "cause", "first"),
    [
        ([4.35, 4.35], [0.5, 0.98, 0.99, 0.99], 1e-3, "stalled", "collapse", "Lower the rate"),
        ([4.35, 4.35], [0.45, 0.92, 0.95, 0.91], 1e-3, "undecided", None, "Train for longer"),
        ([4.35, 4.35], [0.5, 0.5, 0.6, 0.99], np.arange(40) * 1e-4, "undecided", None, "Train for longer"),
        ([4.35, 2.0], [0.5, 0.6, 0.98, 0.99], 1e-3, "learned", None, None),
        ([9.0, 4.3], [0.1, 0.98, 0.99, 0.99], 1e-3, "undecided", None, "Train for longer"),
        ([2.0, 2.0], [0.5] * 4, 1e-3, "undecided", None, "Train for longer"),
        ([2.0, 3.5], [0.5] * 4, 1e-3, "undecided", "rise", "Lower the rate"),
    ],
)
def test_a_fine_tuning_is_held_against_its_own_start(
    tmp_path, loss, similarity, rates, outcome, cause, first
):
    found = explain(fine_tuning(tmp_path / "run", np.linspace(*loss, 40), similarity, rates))
    assert (found.outcome, found.cause and found.cause.kind) == (outcome, cause)
    assert [one.title for one in found.suggestions[:1]] == [first] * bool(first)


def test_less_alike_tokens_are_a_collapse_if_the_first_layer_loses_its_gradient(tmp_path):
    run = fine_tuning(tmp_path / "run", np.full(40, 4.35), [0.45, 0.92, 0.95, 0.91], starves=True)
    assert explain(run).cause.kind == "collapse"


def test_a_number_is_advised_where_the_warm_up_shows_what_the_model_bore(tmp_path):
    steps = np.arange(1, 41)
    run = fine_tuning(tmp_path / "run", np.where(steps > 30, 12.0, 4.3), [0.5] * 4, steps * 1e-4)
    assert titles(run)[0] == "Lower the rate to about 0.001"


def test_a_real_collapse_is_told_to_lower_its_rate(tmp_path):
    run = train(classifier(), tmp_path, 25, classifying, lr=0.3)
    assert "collapsed" in explain(run).headline and titles(run)[0] == "Lower the rate"


def test_fp16_overflow_names_the_module_and_fp32_gets_a_warning_without_advice(tmp_path):
    def loud():
        model = t5()
        ffn = model.encoder.block[1].layer[1].DenseReluDense
        ffn.wi.weight.data *= 1e3
        ffn.wo.weight.data *= 1e3
        return model

    def in_fp16(model, step):
        with torch.autocast("cpu", torch.float16):
            return predicting(model, step)

    run = train(loud(), tmp_path, 2, in_fp16, scaler=torch.amp.GradScaler("cpu"))
    assert "because encoder.block.1.layer.1.DenseReluDense.wo overflows fp16" in explain(run).headline
    assert kinds(run)["fp16_overflow"]["layers"] == [1] and titles(run) == ["Use bf16 instead of fp16"]
    run = train(loud(), tmp_path, 2, predicting, lr=1e-4)
    assert f"{run.grid('stream_max_abs')[1].max():,.0f}" in kinds(run)["massive_activation"]["evidence"]
    assert explain(run).cause is None


def test_a_nan_before_any_update_names_its_module_and_blames_no_setting(tmp_path):
    model = Stock()
    model.encoder.layers[1].linear1.bias.data[0] = math.nan
    run = train(model, tmp_path, 2)
    assert "in encoder.layers.1.linear1 before any update" in explain(run).headline
    assert titles(run) == ["Check the first batch, its masks and the loaded weights"]
    assert not list(run.path.glob("*.pt"))


def test_an_encoder_and_a_decoder_are_two_stacks_with_their_attentions_apart(tmp_path):
    model, twin = t5(), t5()
    # The decoder's gradients are then far above the encoder's, which is no vanishing gradient.
    for one in (model, twin):
        one.encoder.final_layer_norm.weight.data *= 1e-5
    run = train(model, tmp_path, 6, predicting, lr=1e-7)
    assert run.summary["stacks"] == {"encoder.block": [0, 1], "decoder.block": [2, 3]}
    predicting(twin, 0).backward()

    def norm(module):
        return float(torch.cat([p.grad.flatten() for p in module.parameters()]).norm())

    own = [norm(block.layer[0].SelfAttention) for block in (*twin.encoder.block, *twin.decoder.block)]
    cross = [math.nan] * 2 + [norm(block.layer[1].EncDecAttention) for block in twin.decoder.block]
    np.testing.assert_allclose(run.grid("attn_grad_norm")[1][0], own, rtol=1e-4)
    np.testing.assert_allclose(run.grid("cross_attn_grad_norm")[1][0], cross, rtol=1e-4)
    assert own[0] * 1000 < own[-1] and "vanishing" not in kinds(run)


def experts(family):
    extra = {
        "Qwen3Moe": {"num_experts": 8, "moe_intermediate_size": 8, "head_dim": 8},
        "Mixtral": {"num_local_experts": 8},
        "DeepseekV3": {"n_routed_experts": 8, "moe_intermediate_size": 8, "n_group": 1, "topk_group": 1}
        | {"first_k_dense_replace": 1, "q_lora_rank": 8, "kv_lora_rank": 8},
    }[family]
    config = getattr(hf, f"{family}Config")(
        **SIZES, **extra, num_key_value_heads=2, num_experts_per_tok=2, experts_implementation="eager"
    )
    config.initializer_range = 0.3
    return built(getattr(hf, f"{family}ForCausalLM"), config)


@pytest.mark.parametrize("family", ["Qwen3Moe", "Mixtral", "DeepseekV3"])
def test_the_experts_columns_equal_a_direct_count_over_real_tokens_and_micro_batches(tmp_path, family):
    model, seen = experts(family), []
    model.model.layers[1].mlp.gate.register_forward_hook(lambda _, __, result: seen.append(result))
    with normlab.Probe(model, tmp_path) as probe:
        for part in range(2):
            (loss := predicting(model, part)).backward()
        probe.step(loss)
    real = torch.cat([batch(part)[1].flatten() for part in range(2)])
    logits, _, chosen = (torch.cat(x).detach()[real] for x in zip(*seen, strict=True))
    loads = np.bincount(chosen.flatten(), minlength=8)
    scores = F.normalize(logits.sigmoid(), 1) if family == "DeepseekV3" else logits.softmax(1)
    expected = [loads.max() / loads.mean(), (loads == 0).sum(), torch.special.entr(scores.mean(0)).sum()]
    run = Run(probe.path)
    found = np.array([run.grid(name)[1][0] for name in ("expert_load_max", "experts_idle", "router_entropy")])
    np.testing.assert_allclose(found[:, 1], expected, rtol=1e-5)
    assert np.isnan(found[:, 0]).all() == (family == "DeepseekV3")
    assert run.summary["expert_loads"]["1"] == loads.tolist()


def test_a_router_that_sends_all_tokens_to_two_experts_has_collapsed(tmp_path):
    model = experts("Qwen3Moe")
    model.model.layers[1].mlp.gate.weight.requires_grad_(False).zero_()
    run = train(model, tmp_path, 8, predicting, lr=1e-4)
    finding = kinds(run)["router_collapse"]
    assert finding["layers"] == [1] and "6 of the 8 experts" in finding["evidence"]
    assert (
        sorted(re.search(r"loads are ([\d, ]+)", finding["evidence"])[1].split(", "))
        == ["0"] * 6 + ["24"] * 2
    )
    assert titles(run) == ["Balance the experts' loads"]
    assert np.isfinite(run.grid("spectral_norm")[1]).all()


@pytest.mark.parametrize("empty", [{3, 11}, set(range(12))])
def test_batches_without_targets_are_no_divergence(tmp_path, empty):
    def loss_of(model, step):
        tokens, _ = batch(step)
        labels = torch.full_like(tokens, -100) if step in empty else tokens
        return F.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())

    run = train(Stock(2), tmp_path, 12, loss_of, floor_loss=3.1)
    assert list(kinds(run)) == ["no_targets"] and not run.summary["blew_up"]
    expected = ("learned", []) if len(empty) == 2 else ("stalled", ["Check the labels"])
    assert (run.summary["outcome"], titles(run)) == expected


@pytest.mark.parametrize(("part", "layers"), [("encoder.layers.1", [1]), ("head", []), ("encoder", [0, 1])])
@pytest.mark.parametrize("by_hand", [False, True])
def test_parameters_outside_the_optimiser_are_named_unless_the_loop_updates_them(
    tmp_path, part, layers, by_hand
):
    model = Stock(2)
    optimizer = torch.optim.AdamW(p for name, p in model.named_parameters() if not name.startswith(part))
    with normlab.Probe(model, tmp_path) as probe:
        for step in range(3):
            (loss := copying_loss(model, step)).backward()
            probe.step(loss)
            optimizer.step()
            optimizer.zero_grad()
            for p in model.get_submodule(part).parameters() if by_hand else ():
                p.data -= 0.1 * p.grad
    run = Run(probe.path)
    assert run.summary["not_updated"] == ({} if by_hand else {part: 1})
    if not by_hand:
        assert kinds(run)["not_updated"]["layers"] == layers
        assert f"{part} is not in the optimiser" in explain(run).headline


@pytest.mark.parametrize("rate", [1e-5, 1e-2])
def test_updates_that_bf16_rounds_away_name_bf16(tmp_path, rate):
    model = Stock(2).bfloat16()
    before = [p.clone() for p in model.encoder.layers[0].parameters() if p.ndim == 2]
    run = train(model, tmp_path, 1, lr=rate)
    after = [p for p in model.encoder.layers[0].parameters() if p.ndim == 2]
    same = torch.cat([(old == new).flatten() for old, new in zip(before, after, strict=True)])
    assert run.grid("unchanged_share")[1][0, 0] == pytest.approx(float(same.float().mean()), abs=1e-6)
    assert (
        ("stored in bf16" in explain(run).headline)
        == ("Keep the weights in fp32" in titles(run))
        == (rate < 1e-3)
    )


def test_the_largest_logit_is_that_of_every_row_and_micro_batch(tmp_path):
    model = Stock(1)
    model.embedding.weight.data[22] *= 30
    attention, parts = model.encoder.layers[0].self_attn, torch.randint(22, (2, 4, 8))
    parts[1, 3, 5] = 22
    with normlab.Probe(model, tmp_path) as probe:
        for tokens in parts:
            (loss := model(tokens).square().mean()).backward()
        probe.step(loss)
    x = F.linear(model.embedding(parts.flatten(0, 1)), attention.in_proj_weight, attention.in_proj_bias)
    q, k, _ = x.detach().double().view(8, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
    assert Run(probe.path).grid("attn_max_logit")[1][0, 0] == pytest.approx(
        float((q @ k.mT).abs().max()) / 8**0.5
    )


@pytest.mark.parametrize(("entropy", "collapsed"), [(math.log(2.2), True), (math.log(6), False)])
def test_a_few_stray_tokens_do_not_hide_a_collapse_of_the_router(tmp_path, entropy, collapsed):
    steps = np.arange(1, 41)
    with RunWriter(tmp_path / "run") as writer:
        writer.begin({"depth": 1}, source="probe", top_k=2, expert_loads={"0": [3990, 3980, *[5] * 6]})
        writer.append("steps", ["loss"], steps, np.linspace(5, 2, 40)[:, None])
        columns = {"expert_load_max": 3.99, "experts_idle": 0, "router_entropy": entropy}
        writer.append("layers", list(columns), steps, np.tile(list(columns.values()), (40, 1, 1)))
        writer.update(status="finished", floor_loss=4.3)
    assert ("Balance the experts' loads" in titles(Run(tmp_path / "run"))) == collapsed
