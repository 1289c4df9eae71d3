"""`normlab inspect` on a folder, on a run and on a Probe's evidence."""

import json

import pytest
import torch

import normlab
from normlab.cli.main import main

transformers = pytest.importorskip("transformers")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "<", "loud"]


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 24}
    return transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=16, **sizes)
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = bert()
    model.bert.embeddings.word_embeddings.weight.data[WORDS.index("loud"), 3] = 50
    model.save_pretrained("a<b>")
    transformers.BertTokenizer({word: at for at, word in enumerate(WORDS)}).save_pretrained("a<b>")
    (tmp_path / "text.txt").write_text("the cat sat " * 12 + "loud")
    return tmp_path / "a<b>"


def as_json(capsys, *arguments):
    capsys.readouterr()
    assert main(["inspect", *map(str, arguments), "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_largest_entry_is_found_in_the_last_row_of_a_text(folder, capsys):
    found = as_json(capsys, folder, "--text", "text.txt")
    first = found["layers"][0]
    assert (first["stream_max_token"], first["stream_max_row"], first["stream_max_feature"]) == ("loud", 2, 3)
    assert found["input"].startswith("all 43 tokens") and found["objective"] == "predicting 2 masked tokens"
    assert as_json(capsys, folder, "--text", "text.txt", "--tokens", 20)["input"].startswith(
        "the first 20 tokens"
    )
    assert not list(folder.parent.glob("*.html"))


def test_it_prints_a_verdict_and_writes_a_page_but_replaces_no_other_file(folder, capsys):
    assert main(["inspect", "a<b>"]) == 0
    assert "Checked: " in capsys.readouterr().out
    page = (folder.parent / "inspect.html").read_text()
    assert "a&lt;b&gt;" in page and "a<b>" not in page and "bert.encoder.layer.1" in page
    assert main(["inspect", "a<b>", "-o", "text.txt"]) == 2
    assert (folder.parent / "text.txt").read_text().startswith("the cat")


def test_a_checkpoints_own_code_runs_only_when_asked(folder, capsys, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(folder.parent / "modules"))
    monkeypatch.syspath_prepend(folder.parent / "modules")
    (folder / "mine.py").write_text(
        "import pathlib\nimport transformers\npathlib.Path('ran').touch()\n"
        "class MineConfig(transformers.BertConfig):\n    model_type = 'mine'\n"
        "class MineForMaskedLM(transformers.BertForMaskedLM):\n    config_class = MineConfig\n"
    )
    own = {"AutoConfig": "mine.MineConfig", "AutoModelForMaskedLM": "mine.MineForMaskedLM"}
    changes = {"model_type": "mine", "auto_map": own, "architectures": ["MineForMaskedLM"]}
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )
    folder = folder.rename("mine")
    assert main(["inspect", str(folder)]) == 2
    assert "--trust-remote-code" in capsys.readouterr().err and not (folder.parent / "ran").exists()
    assert as_json(capsys, folder, "--trust-remote-code", "--tokens", 16)["class"] == "MineForMaskedLM"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "holds no config.json"),
        (["text.txt"], "not the evidence"),
        (["a<b>", "--text", "absent.txt"], "Cannot read absent.txt"),
        (["a<b>", "--text", "empty.txt"], "too short"),
        (["a<b>", "--step", "3"], "not one"),
        (["a<b>", "--device", "abacus"], "Cannot use the device"),
    ],
)
def test_bad_input_is_explained(folder, capsys, arguments, message):
    (folder.parent / "empty.txt").write_text("\n")
    assert main(["inspect", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_run_is_inspected_under_its_own_objective(tmp_path, capsys):
    sizes = {"depth": 2, "width": 16, "heads": 2, "seq_len": 32, "batch_size": 4, "steps": 3, "threads": 1}
    run = normlab.train(["eval.tokens=256"], objective="clm", out=str(tmp_path), **sizes)
    found = as_json(capsys, run.path)
    assert found["loss"] == pytest.approx(run.summary["val_loss"], rel=1e-4)
    assert [layer["name"] for layer in found["layers"]] == ["blocks.0", "blocks.1"]
    (tmp_path / "text.txt").write_text("zzzz")
    assert as_json(capsys, run.path, "--text", tmp_path / "text.txt")["layers"][0]["stream_max_token"] == "z"


def test_a_stopped_step_is_replayed_with_its_dropout(tmp_path, capsys):
    model, ids = bert(), torch.randint(5, 10, (2, 8))
    model.bert.encoder.layer[1].output.dense.bias.data[0] = 1e5
    # As in Flan-T5, the head is not tied though the config says so.
    model.cls.predictions.decoder.weight = torch.nn.Parameter(torch.randn(len(WORDS), 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with (
        pytest.raises(normlab.NormlabError),
        normlab.Probe(model, tmp_path, optimizer=optimizer, stop=True) as probe,
    ):
        before = torch.get_rng_state()
        with torch.autocast("cpu", torch.float16):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        probe.step(loss)
        optimizer.step()
    [evidence] = tmp_path.rglob("evidence.pt")
    torch.set_rng_state(before)
    in_fp32 = model(input_ids=ids, labels=ids).loss.item()
    for found in (as_json(capsys, evidence), normlab.inspect(bert(), evidence).to_dict()):
        assert found["loss"] == pytest.approx(in_fp32, rel=1e-6)
        assert (found["findings"][0]["kind"], found["findings"][0]["module"]) == (
            "fp16_overflow",
            "bert.encoder.layer.1.output.dense",
        )
