"""An export gives the run's logits and token ids through transformers' Auto classes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import normlab
from cells import NORM
from foreign_models import fill, named
from methods import ALL_OPTIONS, SHIPPED
from normlab.cli.main import main
from normlab.data import load_corpus
from normlab.data.corpus import Vocabulary
from normlab.runs.resume import recorded_config
from normlab.trainer.launch import launch
from support import QUICK, ROOT, child_env, configure
from support import normlab as command

transformers = pytest.importorskip("transformers")
TOKENS = torch.randint(40, (3, 12), generator=torch.Generator().manual_seed(0))
FAST = [*QUICK, "steps=3", "probe.every=0", "kernels=false", "out=runs"]
LINES = [
    f"Line {number} says that the café's {'tall ' * (number % 5)}door is  open 🙂." for number in range(400)
]


def train(*settings):
    return normlab.Run(launch(configure(*FAST, *settings)).path)


def loaded(folder, head, **options):
    auto = getattr(transformers, f"AutoModel{head}")
    return auto.from_pretrained(folder, trust_remote_code=True, **options)


def exported(run):
    head = "ForCausalLM" if run.config["objective"] == "clm" else "ForMaskedLM"
    model, report = loaded(normlab.export(run, "out"), head, output_loading_info=True)
    assert not any(report.values())
    return model


@pytest.fixture
def text():
    Path("private").mkdir()
    Path("private/text.txt").write_text("\n".join(LINES), encoding="utf-8")
    return ["data.path=private/text.txt", "data.document=line"]


@pytest.mark.parametrize("settings", [*SHIPPED, ALL_OPTIONS, "objective=clm", "parametrization=mup width=32"])
def test_every_method_gives_the_runs_logits(settings):
    run = train(*settings.split())
    assert_close(exported(run)(TOKENS).logits, normlab.load_model(run)(TOKENS), atol=0, rtol=0)


@pytest.mark.parametrize(
    "tokenizer", ["tokenizer=byte", "tokenizer=char", "tokenizer=bpe tokenizer.vocab_size=300"]
)
def test_the_tokenizer_gives_the_ids_of_training_without_the_cache_or_the_text(tokenizer, text, monkeypatch):
    monkeypatch.setenv("NORMLAB_CACHE", "cache")
    run = train(*text, *tokenizer.split())
    split = load_corpus(recorded_config(run)).train
    first, ours = split.tokens[: split.ends[0]].tolist(), Vocabulary.of_size(run.summary["vocab_size"])
    shutil.rmtree("cache")
    shutil.rmtree("private")
    theirs = transformers.AutoTokenizer.from_pretrained(normlab.export(run, "out"), trust_remote_code=True)
    assert (theirs.eos_token_id, theirs.mask_token_id, theirs.pad_token_id) == (ours.end, ours.mask, ours.pad)
    line = theirs.decode(first[:-1])
    assert line.strip() in LINES and theirs(line).input_ids == first[:-1]
    assert theirs(line, line).input_ids == first + first[:-1]
    assert not any(b"private" in file.read_bytes() for file in Path("out").iterdir())


@pytest.mark.parametrize("objective", ["clm", "mlm"])
def test_padding_on_either_side_changes_nothing(objective):
    run = train(f"objective={objective}", "positions=learned")
    model, classifier = exported(run), loaded("out", "ForSequenceClassification", num_labels=3)
    row, padding = TOKENS[:1, :7], torch.full((1, 5), 258)
    tokens = torch.cat([torch.cat([row, padding], 1), torch.cat([padding, row], 1)])
    mask = (tokens != 258).long()
    assert_close(model(tokens, mask).logits[mask.bool()], model(row).logits[0].repeat(2, 1))
    assert_close(classifier(tokens, mask).logits, classifier(row).logits.repeat(2, 1))


def test_it_generates_past_its_length():
    run = train("objective=clm", "positions=learned")
    tokens, ours = TOKENS[:1], normlab.load_model(run)
    written = exported(run).generate(tokens, max_new_tokens=8, do_sample=False, eos_token_id=None)
    for _ in range(8):
        tokens = torch.cat([tokens, ours(tokens[:, -16:])[:, -1:].argmax(-1)], 1)
    assert written.equal(tokens)


def test_the_trainer_fine_tunes_a_classifier_that_loads_again():
    normlab.export(train("tie_embeddings=true"), "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained("out", trust_remote_code=True)
    rows = [
        {**tokenizer(word * count), "label": label}
        for count in (1, 2, 3)
        for label, word in enumerate(["yes", "no"])
    ]
    options = transformers.TrainingArguments(
        "tuned", max_steps=30, learning_rate=0.02, report_to=[], use_cpu=True
    )
    model = loaded("out", "ForSequenceClassification")
    trainer = transformers.Trainer(model, options, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    predicted = trainer.predict(rows)
    assert predicted.predictions.argmax(1).tolist() == predicted.label_ids.tolist()
    trainer.save_model()
    assert_close(loaded("tuned", "ForSequenceClassification")(TOKENS).logits, model.eval()(TOKENS).logits)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_model_of_transformers_leaves_as_its_own_class(family, tmp_path):
    fill(tmp_path)
    run = train(*named(family))
    model = exported(run)
    assert type(model).__module__.startswith("transformers.") and not list(Path("out").glob("*.py"))
    assert_close(model(TOKENS).logits, normlab.load_model(run)(TOKENS).logits)


IN_ANOTHER_PROCESS = """
import sys, torch, transformers
tokens, expected = torch.load(sys.argv[1])
for folder in (sys.argv[2], "again"):
    model = getattr(transformers, sys.argv[3]).from_pretrained(folder, trust_remote_code=True)
    torch.testing.assert_close(model(tokens).logits, expected)
    model.save_pretrained("again")
"""


def assert_loads_elsewhere(folder, auto, expected, tmp_path):
    torch.save((TOKENS, expected), tmp_path / "expected.pt")
    (tmp_path / "elsewhere").mkdir()
    arguments = [sys.executable, "-c", IN_ANOTHER_PROCESS, tmp_path / "expected.pt", tmp_path / folder, auto]
    done = subprocess.run(
        arguments, cwd=tmp_path / "elsewhere", env=child_env(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_users_own_methods_travel_with_it_unless_they_have_changed(
    tmp_path, monkeypatch, restart, capsys
):
    shutil.copytree(ROOT / "examples" / "own_method", "project")
    monkeypatch.chdir("project")
    monkeypatch.syspath_prepend(tmp_path / "project")
    for name in ("my_methods", "my_ffn"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    run = normlab.train(
        [*FAST, "placement=tapered", "ffn=clamped", "schedule=drop"], norm=restart()(NORM).MyNorm
    )
    normlab.export(run, tmp_path / "out")
    assert_loads_elsewhere("out", "AutoModelForMaskedLM", normlab.load_model(run)(TOKENS), tmp_path)
    with Path("my_ffn.py").open("a") as file:
        file.write("LIMIT = 1\n")
    assert main(["export", str(run.path), "-o", "other"]) == 2
    assert "has changed since it trained" in capsys.readouterr().err and not Path("other").exists()


@pytest.mark.slow
def test_a_module_of_the_users_own_leaves_too(tmp_path):
    fill(tmp_path)
    assert command("train", *FAST, "model=mine").returncode == 0
    [run] = normlab.load_runs("runs")
    assert command("export", run.path, "-o", "out").returncode == 0
    sys.path.append(str(tmp_path))
    assert_loads_elsewhere("out", "AutoModelForCausalLM", normlab.load_model(run)(TOKENS), tmp_path)


def test_shards_keep_their_own_end_or_have_no_tokenizer(text, capsys):
    made = (
        normlab.export(train(*text, "tokenizer=bpe", "tokenizer.vocab_size=300"), "made") / "tokenizer.json"
    )
    made.write_text(made.read_text().replace("<|", "<|their_").replace("<|their_end|>", "<|endoftext|>"))
    np.random.default_rng(0).integers(300, size=9000).astype("<u2").tofile("train.bin")
    shards = ["data.path=train.bin", "data.vocab_size=320"]
    for objective, mask in (("clm", None), ("mlm", 321)):
        run = train(*shards, f"objective={objective}", "tokenizer=pretrained", "tokenizer.id=made")
        theirs = transformers.AutoTokenizer.from_pretrained(
            normlab.export(run, "out"), trust_remote_code=True
        )
        assert (theirs.eos_token_id, theirs.mask_token_id) == (297, mask)
    assert main(["export", str(train(*shards).path), "-o", "out"]) == 0
    assert "no tokenizer" in capsys.readouterr().out and not Path("out/tokenizer.json").exists()


def test_another_models_files_are_never_replaced(capsys):
    Path("out").mkdir()
    Path("out/model.safetensors").write_text("a week of training")
    assert main(["export", str(train().path), "-o", "out"]) == 2
    assert "already holds model.safetensors" in capsys.readouterr().err
    assert os.listdir("out") == ["model.safetensors"]  # noqa: PTH208


@pytest.mark.harness
@pytest.mark.parametrize("tokenizer", ["tokenizer=byte", "tokenizer=bpe tokenizer.vocab_size=600"])
def test_lm_evaluation_harness_finds_the_runs_bits_per_byte(tokenizer):
    from pydoc_data.topics import topics

    texts = [" ".join(topics[name].split()) for name in sorted(topics)]
    for name, part in (("train", texts[10:]), ("held", [" ".join(texts[:10])])):
        Path(f"{name}.jsonl").write_text("".join(json.dumps({"text": one}) + "\n" for one in part))
    data = ["data.path=train.jsonl", "data.validation_path=held.jsonl", "eval.tokens=100000"]
    run = normlab.train([*data, *tokenizer.split(), "recipe=llama", "depth=2", "seq_len=64", "out=runs"])
    task = {
        "task": "held",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "held.jsonl"}, "cache_dir": "cache"},
        "test_split": "test",
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{text}}",
        "metric_list": [{"metric": "bits_per_byte"}],
    }
    Path("held.yaml").write_text(json.dumps(task))
    arguments = (
        f"--model hf --model_args pretrained={normlab.export(run, 'out')},trust_remote_code=True --device cpu"
    )
    arguments += " --tasks held --include_path . --batch_size 16 --output_path scores"
    subprocess.run([sys.executable, "-m", "lm_eval", *arguments.split()], check=True)
    [scores] = Path("scores").rglob("results_*.json")
    theirs = json.loads(scores.read_bytes())["results"]["held"]["bits_per_byte,none"]
    print(f"lm-evaluation-harness: {theirs:.4f}, normlab: {run.summary['bits_per_byte']:.4f}")
    assert theirs == pytest.approx(run.summary["bits_per_byte"], rel=0.01)
