"""Token ids as nanoGPT, llm.c, NumPy and `datasets` save them."""

import json
import os

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from normlab.data import Batches, files, load_corpus, shards
from normlab.errors import DataError
from support import configure
from texts import corpus_of, sentences, write

RANDOM = np.random.default_rng(0)
TRAIN, VALIDATION = RANDOM.integers(500, size=6000), RANDOM.integers(500, size=900)
RANGE = "data.vocab_size=500"


def bare(path, ids, dtype="<u2"):
    ids.astype(dtype).tofile(path)
    return path


def llm_c(path, ids, magic=20240520, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = magic, 1, len(ids)
    path.write_bytes(header.tobytes() + ids.astype(dtype).tobytes())
    return path


def npy(path, ids):
    np.save(path, ids)
    return path


def padded_rows(ids):
    return [
        {"input_ids": [*row.tolist(), 0, 0], "attention_mask": [1] * len(row) + [0, 0]}
        for row in np.array_split(ids, 7)
    ]


def parquet(path, ids, **columns):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | columns for row in padded_rows(ids)]), path)
    return path


def json_lines(path, ids):
    path.write_text("".join(json.dumps(row) + "\n" for row in padded_rows(ids)))


FORMATS = {
    "nanoGPT": (".bin", bare),
    "llm.c": (".bin", llm_c),
    "llm.c, 32 bits": (".bin", lambda path, ids: llm_c(path, ids, 20240801, "<u4")),
    "NumPy": (".npy", lambda path, ids: npy(path, ids.reshape(-1, 100))),
    "NumPy, big-endian": (".npy", lambda path, ids: npy(path, ids.astype(">i4"))),
    "Parquet": (".parquet", parquet),
    "JSON lines": (".jsonl", json_lines),
}


def ids_of(split):
    return split.read(0, split.size).tolist()


def batches_of(path, *settings):
    config = configure(f"data.path={path}", RANGE, "objective=clm", *settings)
    return Batches(load_corpus(config), config)


def test_every_format_gives_the_same_ids_and_hash_however_it_is_cut_into_files(tmp_path):
    hashes = set()
    for number, (suffix, save) in enumerate(FORMATS.values(), 1):
        (folder := tmp_path / str(number)).mkdir()
        save(folder / f"web_val_000000{suffix}", VALIDATION)
        for part, ids in enumerate(np.split(TRAIN, [100 * number]), 1):
            save(folder / f"web_train_00000{part}{suffix}", ids)
        corpus = corpus_of(folder, RANGE)
        assert (ids_of(corpus.train), ids_of(corpus.validation)) == (TRAIN.tolist(), VALIDATION.tolist())
        hashes.add(corpus.data_hash)
    assert len(hashes) == 1
    assert corpus_of(folder, "data.vocab_size=501").data_hash not in hashes


def test_a_saved_data_set_of_ids_has_its_splits(tmp_path):
    import datasets

    splits = {"train": TRAIN, "validation": VALIDATION}
    saved = {name: datasets.Dataset.from_list(padded_rows(ids)) for name, ids in splits.items()}
    datasets.DatasetDict(saved).save_to_disk(tmp_path / "saved")
    corpus = corpus_of(tmp_path / "saved", RANGE)
    assert (ids_of(corpus.train), ids_of(corpus.validation)) == (TRAIN.tolist(), VALIDATION.tolist())


def test_text_beside_ids_is_read_unless_the_ids_are_asked_for(tmp_path):
    write(tmp_path / "input.txt", sentences())
    bare(tmp_path / "train.bin", TRAIN)
    assert "documents" in corpus_of(tmp_path).description
    assert "token ids" in corpus_of(tmp_path, RANGE).description
    both = parquet(tmp_path / "both.parquet", TRAIN, text="the same words")
    assert "token ids" in corpus_of(both, RANGE).description
    with pytest.raises(DataError, match="only one distinct document"):
        corpus_of(both)


def test_without_validation_shards_the_end_is_held_out(tmp_path):
    path = bare(tmp_path / "ids.bin", TRAIN)
    corpus, limited = corpus_of(path, RANGE), corpus_of(path, RANGE, "data.max_tokens=1000")
    assert ids_of(corpus.train) + ids_of(corpus.validation) == TRAIN.tolist()
    assert corpus.validation.size == pytest.approx(600, abs=1)
    assert (ids_of(limited.train), ids_of(limited.validation)) == (
        TRAIN[:1000].tolist(),
        ids_of(corpus.validation),
    )


def test_a_pass_predicts_each_token_once_across_the_ends_of_shards(tmp_path):
    ids = np.arange(481)
    for part, some in enumerate(np.split(np.append(ids, ids[:96]), [5, 6, 300])):
        bare(tmp_path / f"train_{part}.bin", some)
    bare(tmp_path / "val.bin", VALIDATION)
    batch = batches_of(tmp_path, "seq_len=32", "batch_size=18").train(1)
    pairs = set(zip(batch.inputs.ravel().tolist(), batch.targets.ravel().tolist(), strict=True))
    assert pairs - {(480, 0), (95, 0)} <= {(one, one + 1) for one in ids}
    assert len(pairs) >= 480


@pytest.mark.parametrize("objective", ["clm", "mlm"])
def test_a_floor_from_a_sample_is_the_same_on_training_and_validation_rows(tmp_path, monkeypatch, objective):
    """Random ids have nothing to learn, so a row whose own answer was counted would stand out."""
    monkeypatch.setattr(shards, "_COUNTED", 20_000)
    monkeypatch.setattr(shards, "_BLOCK", 2048)
    path = bare(tmp_path / "ids.bin", np.random.default_rng(1).integers(500, size=44_000))
    batches = batches_of(path, f"objective={objective}", "seq_len=16", "batch_size=2000")
    assert 0.4 < batches.train(1).counted.mean() < 0.6
    assert batches.floor(batches.train(1)) == pytest.approx(batches.floor_loss, abs=0.04)


def cut(path, size):
    os.truncate(path, path.stat().st_size - size)
    return path


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda at: bare(at / "a.bin", np.append(TRAIN, 500)), [RANGE], "has the id 500.*0 to 499"),
        (lambda at: npy(at / "a.npy", np.insert(TRAIN, 7, -1)), [RANGE], "token 7 has the id -1"),
        (
            lambda at: parquet(at / "a.parquet", np.insert(TRAIN, 7, 65540)),
            [RANGE],
            "token 7 has the id 65540",
        ),
        (lambda at: bare(at / "a.bin", TRAIN, "<u4"), [RANGE], "another width.*data.dtype=uint32"),
        (lambda at: bare(at / "a.bin", TRAIN, "<i8"), [RANGE], "another width.*data.dtype=int64"),
        (
            lambda at: bare(at / "a.bin", TRAIN),
            ["data.vocab_size=128000"],
            "not hold uint32, give data.dtype",
        ),
        (lambda at: llm_c(at / "a.bin", TRAIN, dtype="<u4"), [RANGE], "another width"),
        (lambda at: llm_c(at / "a.bin", TRAIN, magic=20240522), [RANGE], "no training tokens"),
        (lambda at: cut(llm_c(at / "a.bin", TRAIN), 2), [RANGE], "cut short.*6,000 tokens"),
        (lambda at: cut(bare(at / "a.bin", TRAIN), 1), [RANGE], "cut short"),
        (lambda at: cut(npy(at / "a.npy", TRAIN), 8), [RANGE], "cut short"),
        (lambda at: cut(parquet(at / "a.parquet", TRAIN), 8), [RANGE], "truncated"),
        (lambda at: bare(at / "a.bin", TRAIN[:0]), [RANGE], "is empty"),
        (lambda at: npy(at / "a.npy", TRAIN / 1), [RANGE], "holds float64"),
        (lambda at: write(at / "a.bin", sentences()), ["data.vocab_size=50257"], "looks like text"),
        (lambda at: bare(at / "a.bin", TRAIN), [], "holds token ids.*data.vocab_size"),
        (lambda at: bare(at / "a.bin", TRAIN), [RANGE, "data.packed=false"], "packed=false has no effect"),
        (lambda at: npy(at / "a.npy", TRAIN), [RANGE, "data.dtype=int64"], "dtype has no effect"),
        (lambda at: write(at / "a.txt", sentences()), [RANGE], "vocab_size has no effect"),
        (
            lambda at: bare(at / "val.bin", TRAIN).parent,
            [RANGE, "data.validation_path={}"],
            "no file to train on",
        ),
    ],
)
def test_bad_ids_are_refused(tmp_path, make, settings, message):
    path = make(tmp_path)
    with pytest.raises(DataError, match=message):
        corpus_of(path, *(setting.format(path) for setting in settings))


def test_a_named_width_is_read(tmp_path):
    wide = corpus_of(bare(tmp_path / "a.bin", TRAIN, "<i8"), RANGE, "data.dtype=int64")
    assert wide.data_hash == corpus_of(bare(tmp_path / "b.bin", TRAIN), RANGE).data_hash


def test_a_second_start_reads_only_its_batches_and_notices_a_changed_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.setattr(files, "_CLOCK_TICK_NS", 2 * 10**7)
    path, read, amounts = bare(tmp_path / "ids.bin", np.tile(TRAIN, 20)), shards.TokenFile.read, []
    first = batches_of(path, "eval.tokens=256").train(1)
    monkeypatch.setattr(files, "digest", None)
    monkeypatch.setattr(shards.TokenFile, "read", lambda *given: amounts.append(given[2]) or read(*given))
    assert np.array_equal(batches_of(path, "eval.tokens=256").train(1).inputs, first.inputs)
    assert sum(amounts) == (8 + 16) * 33

    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"\xff\xff")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataError, match="token 0 has the id 65535"):
        batches_of(path)
