"""`normlab.inspect(model, batch)` on tiny random models."""

import copy
import json
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import normlab
from normlab import NormlabError
from plain_hooks import assert_agrees

transformers = pytest.importorskip("transformers")
SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 24,
}
IDS = torch.randint(3, 50, (3, 12), generator=torch.Generator().manual_seed(1))
MASK = (torch.arange(12) < torch.tensor([[12], [7], [9]])).long()
BATCH = {"input_ids": IDS, "attention_mask": MASK, "labels": IDS.where(MASK == 1, -100)}


def tiny(kind, **changes):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    t5 = {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 2, "decoder_start_token_id": 0}
    own = t5 if "T5" in kind.__name__ else {"initializer_range": 0.3}
    return kind(kind.config_class(**SIZES | own | changes))


def llama(**changes):
    return tiny("LlamaForCausalLM", num_key_value_heads=1, **changes)


def problems(found):
    return {one["kind"]: one["module"] for one in found.findings if one["severity"] == "problem"}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "BertForMaskedLM", "T5ForConditionalGeneration"])
def test_layers_agree_with_plain_hooks_in_float64(kind, attention):
    model, batch = tiny(kind, attn_implementation=attention), dict(BATCH)
    if "T5" in kind:
        batch |= {"labels": batch["labels"][:, :10].contiguous(), "decoder_attention_mask": MASK[:, :10]}
    found = normlab.inspect(model, batch)
    assert_agrees(found.layers, model, batch, rel=1e-4)
    assert not found.notes and not problems(found)
    assert len({layer["stack"] for layer in found.layers}) == (2 if "T5" in kind else 1)
    first = found.layers[0]
    assert first["stream_max_token_id"] == IDS[first["stream_max_row"], first["stream_max_position"]]


def test_dropping_a_layer_costs_what_deleting_it_does():
    model = llama().eval()
    found = normlab.inspect(model, IDS)
    for at, layer in enumerate(found.layers):
        shorter = copy.deepcopy(model)
        del shorter.model.layers[at]
        rise = shorter(IDS, labels=IDS, use_cache=False).loss - model(IDS, labels=IDS).loss
        assert layer["drop_loss_delta"] == pytest.approx(rise.item(), abs=1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_the_cosines_are_those_of_plain_autocast(name, dtype):
    model = llama(attn_implementation="eager").eval()
    found = normlab.inspect(model, BATCH)
    scale = found.to_dict()[name]["loss_scale"]

    def gradient(block, half):
        with torch.autocast("cpu", dtype, enabled=half):
            loss = model(**BATCH).loss
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss * scale, list(block.parameters()))]
        ).double()

    for block, layer in zip(model.model.layers, found.layers, strict=True):
        cosine = F.cosine_similarity(gradient(block, False), gradient(block, True), dim=0).item()
        assert 1 - layer[f"grad_cosine_{name}"] == pytest.approx(1 - cosine, rel=0.3, abs=5e-7)


def test_an_overflow_in_the_last_row_names_its_module():
    model = llama()
    model.model.embed_tokens.weight.data[:, 0] = 0
    model.model.embed_tokens.weight.data[1, 0] = 100
    model.model.layers[0].mlp.up_proj.weight.data[3, 0] = 3e4
    model.model.layers[0].self_attn.o_proj.weight.data.zero_()
    assert "fp16_overflow" not in problems(normlab.inspect(model, IDS))
    found = normlab.inspect(model, torch.cat([IDS, torch.tensor([[5] * 11 + [1]])]))
    assert problems(found)["fp16_overflow"] == "model.layers.0.mlp.up_proj"
    half = found.to_dict()["fp16"]
    assert half["first_not_finite"]["module"] == "model.layers.0.mlp.up_proj" and half["headroom"] < 1


def test_a_weight_that_is_not_finite_is_named_and_nothing_else_is_claimed():
    model = llama()
    model.model.layers[1].mlp.down_proj.weight.data[0, 0] = math.nan
    found = normlab.inspect(model, BATCH)
    assert problems(found) == dict.fromkeys(
        ["non_finite_weights", "non_finite"], "model.layers.1.mlp.down_proj"
    )
    assert "a pass in bf16" in found.verdict.partition("Not checked")[2]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["layers"][1]["stream_max_abs"] is None


def test_a_batch_without_targets_is_not_blamed_on_the_model():
    assert [*problems(normlab.inspect(llama(), BATCH | {"labels": IDS * 0 - 100}))] == ["non_finite_loss"]


def test_dead_units_are_counted():
    model = tiny("BertForMaskedLM", hidden_act="relu")
    model.bert.encoder.layer[1].intermediate.dense.bias.data[:6] = -100
    found = normlab.inspect(model, BATCH)
    assert [layer["units_dead"] for layer in found.layers] == [0, 6]
    assert problems(found) == {"dead_units": "bert.encoder.layer.1"}


def test_the_experts_loads_are_a_direct_count_without_padding():
    model = tiny(
        "Qwen3MoeForCausalLM",
        num_key_value_heads=1,
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=8,
    )
    model.model.layers[1].mlp.gate.weight.data.zero_()
    found = normlab.inspect(model, BATCH)
    logits = model(**BATCH, output_router_logits=True).router_logits[0][MASK.flatten() == 1]
    assert found.layers[0]["expert_loads"] == logits.topk(2).indices.flatten().bincount(minlength=8).tolist()
    assert problems(found) == {"router_collapse": "model.layers.1"} and found.layers[1]["experts_idle"] == 6


class Restless(nn.Module):
    """It changes its weights, buffers, attributes and input as it runs, and draws from two generators."""

    def __init__(self):
        super().__init__()
        self.table, self.calls = nn.Embedding(50, 8, max_norm=0.5), 0
        self.register_buffer("seen", torch.zeros(()))
        layer = nn.TransformerEncoderLayer(8, 2, 16)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, ids):
        self.calls += 1
        self.seen += random.random() + torch.rand(())
        self.last = self.encoder(self.table(ids.clamp_(max=40)).transpose(0, 1))
        return self.last


def test_the_model_the_batch_and_the_generators_are_left_as_they_were():
    model, ids = Restless().bfloat16(), IDS.clone()
    model(IDS[:1].clone()).sum().backward()
    model.encoder.layers[0].eval().requires_grad_(False)

    def state():
        tensors = [
            *model.state_dict().values(),
            *(p.grad for p in model.parameters()),
            ids,
            torch.get_rng_state(),
        ]
        flags = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
        kinds = [(p.dtype, p.requires_grad) for p in model.parameters()]
        return [x.tolist() for x in tensors], flags, kinds, model.calls, random.getstate()

    before = state()
    with torch.inference_mode():
        found = normlab.inspect(model, ids)
    assert state() == before
    assert not found.notes and "random direction" in found.to_dict()["objective"]
    assert all(layer["grad_norm"] > 0 and layer["drop_output_change"] > 0 for layer in found.layers)
    stream = (
        copy.deepcopy(model.encoder)
        .float()
        .eval()
        .layers[0](copy.deepcopy(model.table).float()(IDS.clamp(max=40)).transpose(0, 1))
    )
    place = tuple(found.layers[0][f"stream_max_{axis}"] for axis in ("position", "row", "feature"))
    assert stream.abs()[place] == stream.abs().max()


def test_a_module_without_repeated_blocks_takes_a_loss():
    model, x = nn.Sequential(nn.Linear(4, 6), nn.ReLU()), torch.randn(5, 4)
    found = normlab.inspect(model, x, loss=lambda output: output.square().mean())
    model(x).square().mean().backward()
    [layer] = found.layers
    assert layer["grad_norm"] == pytest.approx(
        math.hypot(*(p.grad.norm() for p in model.parameters())), rel=1e-5
    )
    assert "drop_loss_delta" not in layer and "Not checked: attention" in found.verdict


@pytest.mark.parametrize("settings", [{"placement": "post"}, {"placement": "resi_dual"}, {"ffn": "moe"}])
def test_our_own_encoder(settings):
    model = normlab.build_model(vocab_size=50, depth=2, width=16, heads=2, **settings).eval()
    found, streams = normlab.inspect(model, (IDS, MASK.bool())), []
    model(IDS, MASK.bool(), watch=lambda stream: streams.append(model.placement.view(stream)[MASK.bool()]))
    assert [one["stream_max_abs"] for one in found.layers] == pytest.approx(
        [x.abs().max().item() for x in streams]
    )
    assert not found.notes and all(
        "attn_entropy" in one and "drop_output_change" in one for one in found.layers
    )
    assert "ffn" not in settings or sum(found.layers[0]["expert_loads"]) == 2 * MASK.sum()


@pytest.mark.parametrize(
    ("batch", "message"),
    [(None, "Give a batch"), (3, "batch is a int"), ({"tokens": IDS}, "forward pass failed")],
)
def test_a_bad_batch_is_explained(batch, message):
    with pytest.raises(NormlabError, match=message):
        normlab.inspect(nn.Linear(2, 2), batch)
