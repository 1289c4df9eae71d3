"""Folders, globs, the split, and data sets in the Hub's layout."""

import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest

from normlab.data import load_corpus
from normlab.errors import DataError
from support import ROOT, child_env, configure
from texts import all_documents, corpus_of, documents_of, sentences, write

TRAIN, VALIDATION = sentences(200), sentences(30, seed=1)


def test_the_built_in_text_repeats_no_paragraph():
    documents = [" ".join(text.split()) for text in all_documents(load_corpus(configure()))]
    assert len(set(documents)) == len(documents) > 1000
    assert any("context manager" in text for text in documents)


def test_the_standard_library_is_read_without_its_tests_or_other_packages():
    text = "\n".join(all_documents(load_corpus(configure("data=stdlib"))))
    assert "class ArgumentParser(" in text and "class JSONDecoder(" in text
    for elsewhere in ("class TestAddSubparsers(", "class Test_TestCase(", "class InstallCommand("):
        assert elsewhere not in text
    assert 6e6 < len(text) < 12e6
    assert configure("data=stdlib", "data.path=books").data.name == "local"


def test_a_folder_and_a_glob_give_the_tokens_of_one_file(tmp_path):
    folder, lines = tmp_path / "数据 [1]", []
    write(folder / "a.txt", TRAIN[:100])
    write(folder / "b" / "c.md", TRAIN[100:])
    for other in ("README.md", ".hidden.txt", "photo.png"):
        write(folder / other, VALIDATION)
    (folder / "empty.txt").touch()
    whole = corpus_of(write(tmp_path / "whole.txt", TRAIN)).data_hash
    assert corpus_of(folder, notify=lines.append).data_hash == whole
    assert corpus_of(tmp_path / "数据*" / "**" / "[ac].*").data_hash == whole
    assert "README.md, photo.png" in lines[0]
    assert lines[1] == "Empty files skipped: 1."


def test_validation_covers_a_file_sorted_by_label_and_no_copy_leaks(tmp_path):
    texts = [f"topic{label} {text}" for label in range(10) for text in sentences(150, seed=label)]
    pd.DataFrame({"text": texts + [text.upper() + "!" for text in texts[::2]]}).to_csv(tmp_path / "a.csv")
    corpus = corpus_of(tmp_path / "a.csv")
    train, validation = (
        {text.lower().rstrip("!") for text in documents_of(split)}
        for split in (corpus.train, corpus.validation)
    )
    assert not train & validation
    assert len({text.split()[0] for text in validation}) == 10
    assert len(corpus.validation.tokens) / len(corpus.train.tokens) == pytest.approx(1 / 9, rel=0.02)


def test_a_validation_file_is_kept_out_of_training(tmp_path):
    write(tmp_path / "train.txt", TRAIN)
    apart, lines = write(tmp_path / "valid.txt", VALIDATION + TRAIN[:3]), []
    corpus = corpus_of(tmp_path, f"data.validation_path={apart}", notify=lines.append)
    assert (documents_of(corpus.train), documents_of(corpus.validation)) == (TRAIN, VALIDATION)
    assert lines == ["Validation documents dropped because the training text has them too: 3."]
    with pytest.raises(DataError, match="every validation document is also in the training text"):
        corpus_of(tmp_path / "train.txt", f"data.validation_path={write(apart, TRAIN[:9])}")


def test_folders_written_by_save_to_disk(tmp_path):
    from datasets import Dataset, DatasetDict

    splits = {"train": TRAIN, "validation": VALIDATION, "test": sentences(seed=2)}
    saved = DatasetDict(
        {
            name: Dataset.from_dict({"sentence": texts, "n": range(len(texts))})
            for name, texts in splits.items()
        }
    )
    saved.save_to_disk(tmp_path, num_shards={"train": 3})
    corpus = corpus_of(tmp_path)
    assert (documents_of(corpus.train), documents_of(corpus.validation)) == (TRAIN, VALIDATION)
    assert all_documents(corpus_of(tmp_path / "train")) == sorted(TRAIN)


@pytest.fixture
def hub_layout(tmp_path, monkeypatch):
    """`datasets` takes an id for a folder where one of that name exists."""
    configs = []
    for subset in ("wikitext-2-raw-v1", "wikitext-103-raw-v1"):
        files = [{"split": split, "path": f"{subset}/{split}-*"} for split in ("train", "validation")]
        configs.append({"config_name": subset, "data_files": files})
    for folder in (
        *(f"Salesforce/wikitext/{c['config_name']}" for c in configs),
        "roneneldan/TinyStories/data",
    ):
        (tmp_path / folder).mkdir(parents=True)
        for split, texts in (("train", TRAIN), ("validation", VALIDATION)):
            rows = [row for text in texts for row in ("", f" {text} {folder[-9:]} \n")]
            pd.DataFrame({"text": rows}).to_parquet(tmp_path / folder / f"{split}-00000-of-00001.parquet")
    (tmp_path / "Salesforce/wikitext/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "mark"), [("wikitext2", "-2-raw-v1"), ("wikitext103", "03-raw-v1"), ("tinystories", "ries/data")]
)
def test_a_preset_reads_its_own_splits(hub_layout, name, mark):
    corpus = load_corpus(configure(f"data={name}"))
    assert documents_of(corpus.train) == [f"{text} {mark}" for text in TRAIN]
    assert documents_of(corpus.validation) == [f"{text} {mark}" for text in VALIDATION]


@pytest.mark.parametrize(
    ("option", "cause"),
    [("seed=0", "wikitext-2-raw-v1.*data.subset"), ("data.subset=nope", "nope.*wikitext-2")],
)
def test_a_missing_subset_lists_the_choices(hub_layout, option, cause):
    with pytest.raises(DataError, match=cause):
        load_corpus(configure("data=hub", "data.id=Salesforce/wikitext", option))


@pytest.mark.parametrize("tokenizer", ["byte", "bpe"])
def test_streaming_stops_at_the_token_budget(tmp_path, tokenizer):
    (tmp_path / "train-0.jsonl").write_text("\n".join(json.dumps({"story": text}) for text in sentences(900)))
    pd.DataFrame({"story": sentences(900, seed=1)}).to_json(
        tmp_path / "train-1.jsonl", lines=True, orient="records"
    )
    (tmp_path / "train-2.jsonl").write_text("reading this far would fail")
    options = ["data=hub", f"data.id={tmp_path}", f"tokenizer={tokenizer}"]
    corpus = load_corpus(configure(*options, "data.max_tokens=2000"))
    assert 1999 <= len(corpus.train.tokens) == corpus.train.ends[-1] <= 2000
    with pytest.raises(DataError, match="Cannot load"):
        load_corpus(configure(*options))


def test_a_changed_folder_with_the_old_dates_gives_the_new_rows(tmp_path):
    for word in ("old", "new"):
        texts = [f"{word} {text}" for text in TRAIN]
        pd.DataFrame({"text": texts}).to_json(tmp_path / "train.jsonl", lines=True, orient="records")
        os.utime(tmp_path / "train.jsonl", (1e9, 1e9))
        corpus = load_corpus(configure("data=hub", f"data.id={tmp_path}", "data.max_tokens=null"))
        assert all_documents(corpus) == sorted(texts)


LOAD = """
import sys
from normlab.data import load_corpus
from normlab.reading import network
from normlab.errors import DataError
from support import configure
network._PATIENCE_SECONDS = 2
for option in sys.argv[1:]:
    try:
        load_corpus(configure(option))
    except DataError as error:
        print(error)
"""


@pytest.mark.parametrize("state", ["refusing", "silent", "switched off"])
def test_without_a_network_the_offline_choices_are_named(state, tmp_path):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if state == "silent":
            port.listen()
        offline = str(int(state == "switched off"))
        env = child_env(HF_ENDPOINT=f"http://127.0.0.1:{port.getsockname()[1]}", HF_HOME=str(tmp_path))
        env |= {"HF_HUB_OFFLINE": offline, "HF_DATASETS_OFFLINE": offline, "no_proxy": "*", "NO_PROXY": "*"}
        command = [sys.executable, "-c", LOAD, "data=tinystories", "tokenizer=pretrained"]
        done = subprocess.run(
            command, cwd=ROOT / "tests", env=env, capture_output=True, text=True, timeout=120
        )
    data, tokenizer = done.stdout.splitlines()
    assert "Cannot fetch roneneldan/TinyStories" in data and "data=builtin or data.path=" in data
    assert "bert-base-uncased" in tokenizer and "tokenizer=byte" in tokenizer
    assert "Retrying" not in done.stderr
