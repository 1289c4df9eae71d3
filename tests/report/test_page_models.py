"""The views of models with two stacks or with experts, from real runs under a Probe."""

import pytest
import torch

from own_loops import batch, train
from pages import go, layout, plots, report, texts

hf = pytest.importorskip("transformers")


def probed(model, folder):
    return train(
        model, folder, 6, lambda model, step: model(batch(step)[0], labels=batch(step)[0]).loss, lr=1e-4
    )


def test_no_line_joins_an_encoder_to_its_decoder_and_both_are_named(tmp_path, show):
    design = hf.T5Config(vocab_size=23, d_model=16, d_kv=8, d_ff=32, num_layers=3, decoder_start_token_id=0)
    probed(hf.T5ForConditionalGeneration(design), tmp_path)
    page = show(report(tmp_path))
    assert plots(page, "#depth-first-panels")[0][0]["x"] == [0, 1, 2, None, 3, 4, 5]
    for host, along in (("#depth-first-panels", "x0"), ("#heat", "y0")):
        assert [one["text"] for one in layout(page, host)["annotations"]] == [
            "encoder.block",
            "decoder.block",
        ]
        assert layout(page, host)["shapes"][-1][along] == 2.5
    assert page.is_hidden("#experts")


def test_a_collapsed_router_shows_by_layer_and_by_expert(tmp_path, show):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = hf.MixtralForCausalLM(hf.MixtralConfig(vocab_size=23, num_hidden_layers=2, **sizes))
    model.model.layers[1].mlp.gate.weight.requires_grad_(False).zero_()
    run = probed(model, tmp_path)
    page = show(report(tmp_path))
    go(page, "experts")
    assert "router_collapse" in texts(page, "#router-panels figcaption")[0]
    assert plots(page, "#router-panels")[0][0]["z"][1][0] == pytest.approx(4, rel=0.01)
    healthy, collapsed = plots(page, "#load-panels")[0][0]["z"]
    assert collapsed == [4 if load else None for load in run.summary["expert_loads"]["1"]]
    assert sum(filter(None, healthy)) == pytest.approx(8)
