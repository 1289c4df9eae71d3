import hashlib
import os
import pty
import subprocess
import sys
import time

import pytest

from normlab.data import files, load
from normlab.errors import DataError
from normlab.sweeps.pool import map_configs
from pool_tasks import count_hashing
from support import ROOT, child_env, configure
from texts import all_documents, batches_of, corpus_of, sentences, write

# Says when it starts to tokenise, and then waits for a line.
JOB = """
import sys
from normlab.data import build
from texts import corpus_of

def write(*arguments, real=build._write):
    digest = real(*arguments)
    print("building", flush=True)
    sys.stdin.readline()
    return digest

build._write = write
corpus = corpus_of(sys.argv[1], notify=lambda line: print(line, flush=True))
assert not {"torch", "datasets", "pyarrow", "tokenizers", "huggingface_hub"} & set(sys.modules)
print(corpus.data_hash)
"""


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path / "cache"))
    return write(tmp_path / "text.txt", sentences())


def start(path, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", JOB, path]
    return subprocess.Popen(command, cwd=ROOT / "tests", env=child_env(TERM="xterm"), **pipes, **options)


def test_the_same_content_elsewhere_is_not_tokenised_again(text, tmp_path, monkeypatch):
    first = corpus_of(text)
    monkeypatch.delattr(load, "build")
    second = corpus_of(text.rename(tmp_path / "moved.txt"), "seed=4")
    assert second.data_hash == first.data_hash
    assert "moved.txt" in second.description


def test_new_content_with_the_old_size_and_date_is_noticed(text):
    first, status = corpus_of(text), text.stat()
    text.write_text(text.read_text().replace("deep", "wide"))
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert corpus_of(text).data_hash != first.data_hash


def test_a_text_is_hashed_once_for_all_plans_and_workers_until_it_changes(text, monkeypatch):
    monkeypatch.setattr(files, "_CLOCK_TICK_NS", 0, raising=False)
    hashed, real = [], hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda file, kind: hashed.append(file.name) or real(file, kind)
    )
    first, status = corpus_of(text), text.stat()
    corpus_of(text, "seed=1")
    assert hashed.count(str(text)) == 1 and len(set(hashed)) == len(hashed)
    assert list(map_configs(count_hashing, [configure(f"data.path={text}", "device=cpu")], print)) == [(0, 0)]
    time.sleep(0.02)
    text.write_text(text.read_text().replace("deep", "wide"))
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert corpus_of(text).data_hash != first.data_hash


def test_a_file_that_changes_after_it_was_hashed_is_not_cached(text, monkeypatch):
    def digest_then_change(path, real=files.digest):
        digest = real(path)
        write(path, sentences(150))
        return digest

    monkeypatch.setattr(files, "digest", digest_then_change)
    with pytest.raises(DataError, match="changed while it was being read"):
        corpus_of(text)


def test_a_damaged_entry_is_built_again(text):
    os.truncate(corpus_of(text).train.token_file, 10)
    assert all_documents(corpus_of(text)) == sorted(sentences())


@pytest.mark.parametrize("tokenizer", ["byte", "bpe"])
def test_any_file_of_an_entry_whose_second_half_is_zeros_is_built_again(text, tmp_path, tokenizer):
    def contents():
        batches_of(f"data.path={text}", f"tokenizer={tokenizer}", "seq_len=16")
        return {
            path: path.read_bytes() for path in (tmp_path / "cache").rglob("*.*") if path.suffix != ".lock"
        }

    sound = contents()
    assert {".tokens", ".ends", ".json", ".npy"} <= {path.suffix for path in sound}
    for path, data in sound.items():
        path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
        assert contents() == sound, path.name


def test_an_unwritable_cache_names_the_way_out(text, monkeypatch):
    monkeypatch.setenv("NORMLAB_CACHE", str(text / "cache"))
    with pytest.raises(DataError, match="Set NORMLAB_CACHE"):
        corpus_of(text)


@pytest.mark.parametrize("killed", [False, True])
def test_a_second_job_waits_and_takes_over_only_if_the_first_is_killed(text, tmp_path, killed):
    with start(text) as first:
        assert first.stdout.readline() == "building\n"
        with start(text) as second:
            assert second.stdout.readline().startswith("Waiting for another job")
            if killed:
                first.kill()
            first.communicate()
            lines = second.communicate()[0].splitlines()
    assert lines == ["building"] * 2 * killed + [corpus_of(text).data_hash]
    assert all_documents(corpus_of(text)) == sorted(sentences())
    assert not list(tmp_path.rglob("*.partial"))


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(text, capsys):
    screen, terminal = pty.openpty()
    with start(text, stderr=terminal) as job:
        job.communicate()
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Tokenising" in shown
    corpus_of(text, "tokenizer=char")
    assert capsys.readouterr() == ("", "")
