"""Public checkpoints, against plain hooks in float64 and against what is known of them."""

import time

import pytest
import torch

import normlab
from plain_hooks import assert_agrees

pytestmark = pytest.mark.network
transformers = pytest.importorskip("transformers")
PASSAGE = (
    "The river rose through the night, and by morning the lower fields were under water. "
    "The farmers moved their sheep to the hill behind the church and waited for the rain to stop."
)
# On PASSAGE, t5-small's largest entries are ten times smaller than on this text and on most others.
FOR_T5 = PASSAGE.replace("the lower fields were", "a lower field was").replace("the hill", "a hill")


@pytest.fixture
def inspected(tmp_path):
    def inspect(name, text=PASSAGE):
        (tmp_path / "passage.txt").write_text(text)
        start = time.process_time()
        found = normlab.inspect(name, text=tmp_path / "passage.txt")
        print(f"{found}\n{name}: {time.process_time() - start:.1f} CPU seconds")
        assert not found.notes
        model = getattr(transformers, found.to_dict()["class"]).from_pretrained(name)
        ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(name)(text).input_ids])
        # A masked model's gradients are taken on another input than its activations.
        labels = {} if "bert" in name else {"labels": ids}
        assert_agrees(found.layers, model, {"input_ids": ids, **labels}, rel=1e-4)
        return found.layers, {one["kind"]: one for one in found.findings}

    return inspect


def test_gpt2_has_a_massive_feature_and_a_sink_at_the_first_token(inspected):
    layers, findings = inspected("openai-community/gpt2")
    assert [layers[at]["stream_max_feature"] for at in (0, 1, 2, 10)] == [138, 138, 447, 447]
    assert [layers[at]["stream_max_abs"] for at in (1, 2, 10)] == pytest.approx([614, 2466, 3013], rel=0.15)
    assert {layer["stream_max_position"] for layer in layers[:11]} == {0}
    assert all(one["attn_sink_position"] == 0 and 0.55 < one["attn_sink_weight"] < 0.85 for one in layers[5:])
    assert findings["massive_activation"]["module"] == "transformer.h.2"
    assert "attention_sink" in findings and "fp16_overflow" not in findings


def test_bert_has_no_massive_activation_and_a_sink_at_the_separator(inspected):
    layers, findings = inspected("google-bert/bert-base-uncased")
    assert max(layer["stream_max_abs"] for layer in layers) < 20
    assert sum(layer["stream_max_feature"] == 308 for layer in layers) >= 9
    assert all(
        one["attn_sink_token"] == "[SEP]" and 0.35 < one["attn_sink_weight"] < 0.65 for one in layers[4:10]
    )
    assert "attention_sink" in findings and not findings.keys() & {"massive_activation", "fp16_overflow"}


def test_t5_comes_close_to_the_limit_of_fp16(inspected):
    layers, findings = inspected("google-t5/t5-small", FOR_T5)
    assert layers[5]["name"] == "encoder.block.5" and 20_000 < layers[5]["stream_max_abs"] < 65_504
    assert "fp16_headroom" in findings


def test_flan_t5_passes_the_limit_of_fp16_in_its_third_block(inspected):
    layers, findings = inspected("google/flan-t5-small", FOR_T5)
    assert layers[1]["stream_max_abs"] < 65_504 < layers[2]["stream_max_abs"] < layers[7]["stream_max_abs"]
    assert findings["fp16_overflow"]["module"].startswith("encoder.block.2.")
