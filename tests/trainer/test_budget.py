"""Budgets, sizes and units, held against PyTorch's FLOP counter, transformers' GPT-2 and the text itself."""

import math
import re

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from normlab.ablations.design import design_of
from normlab.ablations.trials import config_of
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.data import Batches, load_corpus
from normlab.errors import ConfigError
from normlab.judge.record import Record
from normlab.judge.settings import SettingsReview
from normlab.model.factory import new_model
from normlab.report.tables import comparison_tables
from normlab.runs import Run
from normlab.runs.units import units
from normlab.sweeps.grid import expand, varied
from normlab.trainer.counting import cost
from normlab.trainer.launch import launch
from support import QUICK, configure
from texts import batches_of, sentences, write

SMALL = ["depth=3", "width=64", "seq_len=48", "batch_size=4", "steps=1", "recipe=classic"]


def one(*settings):
    [config] = expand(settings).configs
    return config


def counted_by_pytorch(config):
    """The parameters, and the FLOPs of a step. The counter cannot see into the CPU's fused attention."""
    model, tokens = new_model(config, 259), torch.zeros(config.batch_size, config.seq_len, dtype=torch.long)
    picked = torch.arange(round(config.mask_rate * tokens.numel())) if config.masks else None
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(tokens, None, picked).sum().backward()
    return sum(p.numel() for p in model.parameters()), counter.get_total_flops()


@pytest.mark.parametrize(
    "settings",
    [
        "objective=mlm",
        "recipe=llama tie_embeddings=true attention.kv_heads=1 attention.gate=true",
        "ffn=moe ffn.shared=1",
        "attention=realformer positions=learned",
        *(f"placement={name}" for name in ("ngpt", "hyper", "mhc", "attnres", "denseformer")),
    ],
)
def test_the_plan_is_within_a_twentieth_of_pytorchs_counter(settings, capsys):
    assert main(["train", *SMALL, *settings.split(), "--plan"]) == 0
    _, parameters, _, tokens, flops, *_ = capsys.readouterr().out.strip().splitlines()[-1].split()
    expected = counted_by_pytorch(one(*SMALL, *settings.split()))
    assert (parameters, tokens) == (f"{expected[0]:,}", "192")
    assert float(flops) == pytest.approx(expected[1], rel=0.05)


def test_the_plan_of_a_sweep_adds_up_and_writes_no_run(tmp_path, capsys):
    assert main(["train", "-m", "batch_size=4,16", "tokens=1.3e3", f"out={tmp_path}", "--plan"]) == 0
    printed = capsys.readouterr().out
    assert re.search(
        r"batch_size=4 +\S+ +10 +1,280 .*batch_size=16 +\S+ +2 +1,024 .*2 runs +2,304", printed, re.S
    )
    assert not any(tmp_path.iterdir())


def test_tokens_set_the_steps_unless_a_later_source_does():
    config = one("tokens=2.5e9", "size=gpt2")
    assert config.steps == 4768 and varied(config, steps=7).steps == 7
    assert (
        config_of(("steps=5", "tokens=5120")).steps == 10 and config_of(("tokens=5120", "steps=5")).steps == 5
    )
    for settings, message in (("tokens=1e6 steps=5", "only one"), ("tokens=100", "less than one step")):
        with pytest.raises(ConfigError, match=message):
            one(*settings.split())


@pytest.mark.parametrize(("match", "place"), [("parameters", 0), ("flops", 1)])
@pytest.mark.parametrize("change", ["activation=swiglu", "ffn=moe", "attention.gate=true"])
def test_a_matched_model_has_as_many_as_its_baseline(change, match, place):
    baseline, matched = (counted_by_pytorch(one(*SMALL, *more)) for more in ([], [change, f"match={match}"]))
    assert matched[place] == pytest.approx(baseline[place], rel=0.012)


def test_both_sides_of_an_ablation_are_matched():
    design = design_of(["attention.gate=true", "match=parameters"], ["ffn=moe", "depth=1", "data=builtin"])
    ours, theirs = (cost(config_of(side), 259).size.parameters for side in (design.change, design.baseline))
    assert ours == pytest.approx(theirs, rel=0.03)


def test_with_gpt2s_settings_the_parameters_are_gpt2s(tmp_path, capsys):
    np.arange(5000, dtype="<u2").tofile(tmp_path / "train.bin")
    shards = [f"data.path={tmp_path}", "data.vocab_size=50257"]
    assert main(["train", "size=gpt2", "positions=learned", "activation=gelu", *shards, "--plan"]) == 0
    # As transformers counts GPT2LMHeadModel(GPT2Config()).
    assert " 124,439,808 " in capsys.readouterr().out


def test_a_size_brings_its_tokenizer_and_yields_to_the_recipe_and_the_user():
    gpt2, bert = (
        configure("size=gpt2", "recipe=llama", "data=fineweb_edu"),
        configure("size=bert", "recipe=classic"),
    )
    assert (gpt2.tokenizer.id, gpt2.lr, gpt2.data.subset) == ("openai-community/gpt2", 5.8e-4, "sample-10BT")
    assert (gpt2.data.max_tokens, configure("data=fineweb_edu").data.max_tokens) == (None, 10**8)
    assert (bert.objective, bert.masking, bert.lr) == ("mlm", "bert", 1e-4)
    assert cost(bert, 30525).size.parameters == pytest.approx(110e6, rel=0.02)
    assert configure("size=gpt2", "tokenizer=byte").tokenizer.id is None


@pytest.fixture
def text(tmp_path):
    return write(tmp_path / "text.txt", [f"Größe 数 {line}" for line in sentences(400)])


@pytest.mark.parametrize("tokenizer", ["byte", "char", "bpe"])
def test_the_targets_bytes_are_those_of_the_validation_text(text, tokenizer):
    whole = batches_of(f"data.path={text}", "objective=clm", "seq_len=2", f"tokenizer={tokenizer}")
    in_bytes = load_corpus(configure(f"data.path={text}")).validation.size
    targets = sum(batch.targets.size for batch in whole.validation())
    # The first token is no target, and the last may fill no row.
    assert in_bytes - 12 <= whole.bytes_per_token() * targets < in_bytes


def test_bytes_that_cannot_be_known_are_left_out(text, tmp_path):
    lossy = Tokenizer(
        models.BPE({letter: n for n, letter in enumerate(pre_tokenizers.ByteLevel.alphabet())}, [])
    )
    lossy.pre_tokenizer, lossy.normalizer = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        normalizers.Lowercase(),
    )
    lossy.save(str(tmp_path / "lossy.json"))
    np.save(tmp_path / "ids.npy", np.arange(5000) % 200)
    for settings in (
        f"data.path={text} objective=mlm",
        f"data.path={text} objective=clm tokenizer=pretrained tokenizer.id={tmp_path / 'lossy.json'}",
        f"data.path={tmp_path / 'ids.npy'} objective=clm data.vocab_size=256",
    ):
        config = configure(*settings.split())
        assert Batches(load_corpus(config), config).bytes_per_token() is None


def test_a_run_reports_the_fields_units_and_can_be_repeated_and_extended(tmp_path):
    shared = [one for one in QUICK if not one.startswith("steps")] + [f"out={tmp_path}", "kernels=false"]
    config = one(*shared, "objective=clm", "tokens=260", "activation=swiglu", "match=flops")
    run = Run(launch(config).path)
    summary = run.summary
    assert summary["tokens"] == 256 and "mfu" not in summary
    assert summary["flops"] == pytest.approx(4 * counted_by_pytorch(config)[1], rel=0.01)
    assert summary["perplexity"] == pytest.approx(2 ** summary["bits_per_byte"])
    assert math.log(summary["perplexity"]) == pytest.approx(summary["val_loss"])
    table = comparison_tables(compare([run]))[0]
    assert table.header[-2:] == ["bits/byte", "ms/step"]
    assert table.rows[0][-2:] == [f"{summary['bits_per_byte']:.3f}", f"{64e3 / summary['tokens_per_s']:,.1f}"]

    again = SettingsReview(Record(run)).from_scratch
    assert (again["steps"], again["ffn_mult"]) == (4, config.ffn_mult) and not {
        "tokens",
        "match",
    } & again.keys()
    assert Run(launch(one(f"resume={run.path}", "tokens=384")).path).summary["tokens"] == 384
    assert (
        Run(launch(one(f"resume={run.path}", "steps=5", "batch_size=2")).path).summary["tokens"] == 256 + 32
    )

    run.config["precision"], summary["tokens_per_s"] = "bf16", 312e12 / summary["flops_per_token"]
    summary["environment"] |= {"hardware": "NVIDIA A100-SXM4-80GB", "ranks": 4}
    assert units(run)["mfu"] == pytest.approx(0.25)
    run.config |= {"objective": "mlm", "data.packed": False}
    assert list(units(run)) == ["flops"]
