"""What counts as a path, and what is left of it."""

import re

import pytest

from normlab.runs import Run
from normlab.runs.private import shareable, shareable_override, shareable_settings
from synthetic import make_run


@pytest.mark.parametrize(
    ("key", "value", "kept"),
    [
        ("data.path", "/home/Jane Doe/novel.txt", "/novel.txt"),
        ("data.path", "jane", ""),
        ("data.path", "~/jane/**/*.jsonl.gz", "/*.jsonl.gz"),
        ("data.validation_path", r"C:\Users\jane\valid.txt", "/valid.txt"),
        ("resume", "jane/pre-d6-s0", "/pre-d6-s0"),
        ("tokenizer.id", "jane/tokenizer.json", "/tokenizer.json"),
        ("data.id", "../jane", ""),
        ("norm.table", "jane/gains.npy", "/gains.npy"),
        ("output_dir", "jane", ""),
        ("name", "/scratch/jane/run", ""),
    ],
)
def test_a_path_keeps_only_a_files_name(key, value, kept):
    hidden = shareable_settings({key: value, "nested": [{key: value}]})
    assert re.fullmatch("folder-[0-9a-f]{6}" + re.escape(kept), hidden[key])
    assert hidden["nested"] == [{key: hidden[key]}] and shareable_settings(hidden) == hidden
    assert re.fullmatch(f"{key}='?{re.escape(hidden[key])}'?", shareable_override(f"{key}='{value}'"))
    assert shareable_settings({key: value.replace("ane", "oe")})[key] != hidden[key]


def test_other_values_stay_as_they_are():
    settings = {
        "data.id": "Salesforce/wikitext",
        "tokenizer.id": "gpt2",
        "data.path": "novel.txt",
        "resume": None,
    }
    settings |= {"wandb.group": "a/b/c", "name": "left/version_0", "metric": "eval/loss", "lr": 0.1}
    settings |= {"remark": "w/o norm", "legend": r"$\alpha$ = 1 / 2"}
    assert shareable_settings(settings) == settings
    assert shareable_override("resume=null") == "resume=null"


def test_a_local_folder_that_is_spelt_like_a_hub_id_is_hidden(tmp_path, monkeypatch):
    (tmp_path / "jane" / "v1.old").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    hidden = shareable_settings({"data.id": "jane", "data.path": "jane/v1.old"})
    assert not re.search("jane|v1", repr(hidden))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("torch.OutOfMemoryError: jane's model", "OutOfMemoryError"),
        ("KeyboardInterrupt", "KeyboardInterrupt"),
        ("  jane/the last line of a longer message", "An error"),
        ("The process ended with SIGSEGV.", "The process ended with SIGSEGV."),
    ],
)
def test_errors_and_notes_lose_what_may_be_private(error, kind, tmp_path):
    notes = [
        "It stopped (OSError: no 'jane doe/a b.txt').",
        "At /jane doe/m.py:3: jane",
        "Of eval/loss, 1 / 2.",
    ]
    run = Run(make_run(tmp_path / "run", summary={"status": "crashed", "error": error, "notes": notes}))
    shared = shareable(run)
    assert shared.summary["error"].startswith(kind) and "jane" not in repr(shared.summary)
    assert shared.summary["notes"] == ["It stopped (OSError: no ...", "At ...", notes[2]]
    assert (shared.name, shared.last_step, run.summary["error"]) == ("run", run.last_step, error)
    assert shareable(shared) is shared
