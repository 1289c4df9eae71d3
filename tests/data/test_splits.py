"""Files that are named as validation or test text are never trained on."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from normlab import load_runs
from normlab.cli.main import main
from normlab.data import files, load
from normlab.data.splits import by_name
from normlab.errors import DataError
from support import QUICK
from texts import all_documents, corpus_of, documents_of, sentences, write

TRAIN, VALIDATION, TEST = sentences(200), sentences(30, seed=1), sentences(30, seed=2)


@pytest.mark.parametrize(
    "layout",
    [
        "train.txt | valid.txt | test.jsonl",
        "a.txt b.txt | Validation.TXT | TEST.txt",
        "wiki.train.raw | wiki.valid.raw | wiki.test.raw",
        "ptb.txt | ptb.val.txt | ptb_test2.txt.gz",
        "data/train-00000-of-00001.parquet | data/dev-00000-of-00001-a9f.parquet | data/test-00000-of-00001.parquet",
        "c4-train.00000-of-01024.json.gz | c4-validation.00000-of-00008.json.gz |",
        "train/a.txt train/test_tubes.txt | dev/a.txt | test/a.txt test/train.txt",
        "en/a.txt en/train-clean-100/a.txt | en/dev-clean/a.txt | en/test-other/a.txt",
        "a.txt train_test_split/train.txt | | train_test_split/test.txt",
        "trainset.csv | ValidData.csv | test_set.csv devtest.csv test-dev.csv",
        "train.tsv | dev_matched.tsv dev_mismatched.tsv | test_matched.tsv",
        "train.jsonl | eval.jsonl | test.jsonl",
        "train.jsonl | val.jsonl | eval.jsonl",
        "a.md | | dev_notes.md",
        "contest.txt latest.txt old_testament.txt invalid.txt medieval.txt devil.txt tests/a.txt valé.txt set.txt | |",
        "test-0.jsonl test-1.jsonl | |",
        "valid.txt | |",
    ],
)
def test_the_usual_names_of_splits(layout):
    """Each layout is: trained on | validated on | left out."""
    expected = [[Path("test/dev", name) for name in part.split()] for part in layout.split("|")]
    found = by_name([path for part in expected for path in part])
    assert [found.train, found.validation, found.unused] == expected


@pytest.fixture
def folder(tmp_path):
    for name, texts in (("train", TRAIN), ("valid", VALIDATION), ("test", TEST)):
        write(tmp_path / "text" / f"{name}.txt", texts)
    return tmp_path / "text"


@pytest.mark.parametrize("pattern", ["", "*.txt", "../**/*.txt"])
def test_a_folder_or_a_glob_says_what_was_used_for_what(folder, pattern):
    corpus = corpus_of(folder / pattern, notify=(lines := []).append)
    assert (documents_of(corpus.train), documents_of(corpus.validation)) == (TRAIN, VALIDATION)
    assert "on text/train.txt, validating on text/valid.txt, and leaving out text/test.txt." in lines[0]


def test_without_a_validation_file_a_part_of_the_training_text_is_held_out(folder):
    assert all_documents(corpus_of(folder / "t*")) == sorted(TRAIN)


def test_a_file_that_is_named_is_used_as_asked(folder):
    assert all_documents(corpus_of(folder / "test.txt")) == sorted(TEST)
    for apart, texts in ((folder / "test.txt", TEST), (folder, VALIDATION)):
        corpus = corpus_of(folder, f"data.validation_path={apart}")
        assert (documents_of(corpus.train), documents_of(corpus.validation)) == (TRAIN, texts)


def test_a_folder_without_training_text_is_refused(folder):
    (folder / "train.txt").unlink()
    with pytest.raises(DataError, match=r"only validation and test files: text/valid\.txt, text/test\.txt"):
        corpus_of(folder)


def test_a_run_that_began_on_all_the_files_goes_on_with_them(folder, tmp_path, monkeypatch, capsys):
    settings = [
        "train",
        *QUICK,
        "steps=4",
        "checkpoint.every=2",
        f"data.path={folder}",
        f"out={tmp_path / 'old'}",
    ]
    with monkeypatch.context() as earlier:
        earlier.setattr(load, "find_files", partial(files.find_files, by_name=False))
        assert main(settings) == 0
    [old] = load_runs(tmp_path / "old")
    assert main(["train", f"resume={old.path}", "resume_step=2", f"out={tmp_path / 'new'}"]) == 0
    assert "has trained on the validation and test files" in capsys.readouterr().out
    assert load_runs(tmp_path / "new")[0].summary["val_loss"] == old.summary["val_loss"]
    assert main(settings) == 0
    assert len({run.summary["data_hash"] for run in load_runs(tmp_path / "old")}) == 2
    shutil.move(folder / "test.txt", tmp_path)
    assert main(["train", f"resume={old.path}"]) != 0
    assert "The text differs" in capsys.readouterr().err
