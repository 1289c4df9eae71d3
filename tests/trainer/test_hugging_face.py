"""model=hf, on configs and checkpoints that lie in a temporary folder."""

import json
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import normlab
import rank_fakes
from foreign_models import assert_equal_to_a_plain_loop, fill, named
from normlab.cli.main import main
from normlab.data import IGNORE, Batches, load_corpus
from normlab.errors import ConfigError
from normlab.judge import explain
from normlab.model import factory
from normlab.optim.muon import orthogonalise, step_size
from normlab.runs.identity import run_name
from normlab.sweeps.scan import scan
from normlab.trainer.launch import launch
from normlab.trainer.limits import counted
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from processes import assert_identical, on_ranks
from records import SMOOTH, assert_same_record, train_on
from stepping import set_up
from support import QUICK, configure

SIZELESS = [one for one in SMOOTH if not one.startswith(("activation=", "depth=", "width="))]
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    fill(tmp_path)
    monkeypatch.chdir(tmp_path)


def design(family, *settings):
    return normlab.build_model([*named(family), "depth=2", *settings], vocab_size=259).config


@pytest.mark.parametrize(
    "case",
    [
        "llama",
        "bert data.packed=false seq_len=128",
        "qwen3_moe",
        *map(slow, ["gpt2", "bert", "gemma2", "mistral recompute=true", "roberta", "gpt_neox"]),
    ],
)
def test_twenty_steps_equal_a_plain_loop(case):
    family, *settings = case.split()
    assert_equal_to_a_plain_loop(*named(family), *settings)


def test_a_large_config_keeps_its_proportions():
    whole = configure("model=hf", "model.id=llama")
    assert (whole.depth, whole.width, whole.heads, whole.objective) == (32, 4096, 32, "clm")
    attention, ffn = 4096 * 4096 * 3, 3 * 4096 * 11008
    assert counted(whole, 259).parameters == 32 * (attention + ffn + 2 * 4096) + (2 * 259 + 1) * 4096
    small = design("llama", "width=64", "model.hidden_act=gelu", "model.rope_parameters.rope_theta=100")
    sizes = small.intermediate_size, small.num_attention_heads, small.num_key_value_heads, small.head_dim
    assert sizes == (11008 // 64, 4, 2, 16)
    assert (small.hidden_act, small.rope_parameters["rope_theta"], small.pad_token_id) == ("gelu", 100, 258)
    gemma = design("gemma2", "depth=3")
    assert gemma.layer_types == ["sliding_attention", "full_attention", "sliding_attention"]
    assert gemma._attn_implementation == "eager"


@pytest.mark.parametrize(
    ("family", "settings", "complaint"),
    [
        ("t5", "", "encoder-decoder"),
        ("albert", "", "share a module"),
        ("llama", "placement=post", "model.KEY=VALUE"),
        ("llama", "objective=mlm", "no such model"),
        ("llama", "model.hiden_act=gelu", "Did you mean hidden_act"),
        ("gpt2", "model.n_embd=8", "Use width="),
        ("gpt2", "seq_len=2048 eval.tokens=4096", "1024 positions"),
        ("llama", "model.pretrained=true", "does not fit the pretrained weights"),
    ],
)
def test_what_cannot_be_right_is_refused(family, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        set_up(*named(family), *settings.split())


def test_muon_takes_each_expert_as_a_matrix():
    stepper, batches = set_up(
        *named("qwen3_moe"), "depth=1", "width=128", "weight_decay=0", "warmup=0", "clip=0"
    )
    experts = stepper.model.model.layers[0].mlp.experts.down_proj
    before = experts.detach().clone()
    measured = stepper(1, batches.train(1))
    expected = -stepper.config.lr * step_size(experts.shape[1:]) * orthogonalise(experts.grad)
    torch.testing.assert_close(
        experts.detach() - before, expected, rtol=0, atol=0.02 * float(expected.abs().max())
    )
    largest = torch.linalg.matrix_norm(before, 2).amax()
    assert measured.details["ffn_out_spectral_norm"].item() == pytest.approx(largest.item(), rel=1e-3)


def test_the_scan_is_not_misled_by_a_norm_in_float32():
    """Under SGD a step of 1e-3 is still linear, and far above float32's rounding."""
    stepper, batches = set_up(*named("llama"), "optimizer=adamw", "lr=1e-3")
    [row] = scan([stepper.config]).to_dict("records")
    model, batch = stepper.model, batches.train(1)
    held_out = torch.from_numpy(batches.validation()[0].inputs[:2])
    before = model.model(held_out).last_hidden_state
    logits = model(torch.from_numpy(batch.inputs)).logits.flatten(0, 1)
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(batch.targets).flatten()).backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()
    change = (model.model(held_out).last_hidden_state - before).square().mean().sqrt()
    assert row["sgd_update"] == pytest.approx(change.item(), rel=0.02)


def test_an_edited_config_is_another_run_and_the_old_one_still_loads():
    settings = [*SIZELESS, *named("llama"), "depth=2"]
    assert main(["train", *settings, "out=runs"]) == 0
    [run] = normlab.load_runs("runs")
    Path("llama/config.json").write_text(
        '{"model_type": "llama", "num_key_value_heads": 16, "mlp_bias": true}'
    )
    assert run_name(configure(*settings), run.summary["data_hash"]) != run.name
    assert main(["train", f"resume={run.path}", "steps=6"]) == 2
    shutil.rmtree("llama")
    model = normlab.load_model(run.path)
    assert (type(model).__name__, model.config.mlp_bias) == ("LlamaForCausalLM", False)


def test_a_models_own_code_runs_only_when_its_user_asks(monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    classes = {"AutoConfig": "novel.NovelConfig", "AutoModelForCausalLM": "novel.Novel"}
    Path("llama/config.json").write_text(json.dumps({"model_type": "novel", "auto_map": classes}))
    Path("llama/novel.py").write_text(
        "import transformers\nopen('ran', 'w').close()\n"
        "class NovelConfig(transformers.LlamaConfig):\n    model_type = 'novel'\n"
        "class Novel(transformers.LlamaForCausalLM):\n    config_class = NovelConfig\n"
    )
    with pytest.raises(ConfigError, match="trust_remote_code=true"):
        configure(*named("llama"))
    assert not Path("ran").exists()
    assert (
        main(["train", *SIZELESS, *named("llama"), "depth=1", "model.trust_remote_code=true", "out=runs"])
        == 0
    )
    [run] = normlab.load_runs("runs")
    assert type(normlab.load_model(run.path, trust_remote_code=True)).__name__ == "Novel"


def test_a_pretrained_model_gets_its_weights_and_its_own_special_tokens():
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "of", "is", "to"]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    saved = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(words), **sizes))
    saved.save_pretrained("saved")
    tokenizer.save("saved/tokenizer.json")
    shared = [*QUICK, "data.packed=false", "seq_len=64"]
    config = configure(*shared, "model=hf", "model.id=saved", "model.pretrained=true")
    plain = configure(*shared, "tokenizer=pretrained", "tokenizer.id=saved")
    corpus = load_corpus(config)
    theirs, ours = Batches(corpus, config), Batches(corpus, plain)
    assert theirs.floor_loss == ours.floor_loss and (config.optimizer.name, config.lr) == ("adamw", 5e-5)
    batch, same = theirs.train(1), ours.train(1)
    assert batch.inputs[batch.real].max() < len(words) and (batch.inputs[:, 0] == 2).all()
    assert all(row[real][-1] in (3, 4) for row, real in zip(batch.inputs, batch.real, strict=True))
    assert (batch.inputs[batch.targets != IGNORE] == 4).all()
    assert (batch.targets[:, 1:-1] == np.where(same.targets == corpus.vocabulary.end, 3, same.targets)).all()
    model = factory.build(config, corpus.vocab_size).model
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert model.training


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "qwen3_moe", "mine"])
def test_a_killed_run_resumes_bit_for_bit(family):
    settings = [*SIZELESS, *named(family), "depth=2", "steps=8"]
    [killed] = on_ranks(1, "train", *settings, "out=killed", prepare=partial(rank_fakes.killed_in, 6))
    assert killed.finish()[0] == -signal.SIGKILL
    assert max(normlab.load_runs("killed")[0].checkpoints) == 4
    assert main(["train", *settings, "out=killed"]) == main(["train", *settings, "out=whole"]) == 0
    assert_identical(*normlab.load_runs("killed"), *normlab.load_runs("whole"))


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_ranks_give_the_one_process_record(parallel):
    settings = [*SIZELESS, *named("llama"), "depth=2"]
    assert main(["train", *settings, "out=one"]) == 0
    train_on(2, *settings, f"parallel={parallel}", "out=two")
    assert_same_record(*normlab.load_runs("two"), *normlab.load_runs("one"))


def test_the_experts_loads_are_a_direct_count_on_the_rows_of_the_details():
    config = configure(*QUICK, *named("qwen3_moe"), "batch_size=8")
    corpus = load_corpus(config)
    stepper = Stepper(factory.build(config, corpus.vocab_size), config, World(torch.device("cpu")))
    batch, chosen = Batches(corpus, config).train(1), []
    stepper.model.model.layers[1].mlp.gate.register_forward_hook(lambda *call: chosen.append(call[-1][2]))
    details = stepper(1, batch).details
    loads = chosen[0][: 2 * config.seq_len].flatten().bincount(minlength=4).float()
    assert details["expert_load_max"][1] == pytest.approx(loads.max() / loads.mean())
    assert details["experts_idle"][1] == (loads == 0).sum()


def test_a_collapsed_router_is_named_and_told_to_add_the_balance_loss(monkeypatch):
    build = factory.build

    def with_a_blind_router(*arguments):
        layout = build(*arguments)
        layout.model.model.layers[1].mlp.gate.weight.requires_grad_(False).zero_()
        return layout

    monkeypatch.setattr(factory, "build", with_a_blind_router)
    settings = [*QUICK, *named("qwen3_moe"), "model.output_router_logits=false", "batch_size=8", "out=runs"]
    run = normlab.Run(launch(configure(*settings)).path)
    assert sorted(run.summary["expert_loads"]["1"]) == [0, 0, 32, 32]
    assert "model.output_router_logits=true" in explain(run).suggestions[0].command
