import numpy as np
import pytest

from normlab.data import IGNORE, load_corpus
from normlab.data.rows import shuffled
from normlab.errors import DataError
from support import configure
from texts import batches_of, corpus_of, documents_of, sentences, write

END, MASK, PAD = 256, 257, 258


def same(one, other):
    return np.array_equal(one.inputs, other.inputs) and np.array_equal(one.targets, other.targets)


def joined(batches):
    return np.concatenate([np.stack([batch.inputs, batch.targets], axis=1) for batch in batches])


def test_a_batch_depends_on_seed_and_step_alone():
    one, other = (
        batches_of("masking=bert"),
        batches_of("masking=bert", "norm=rmsnorm", "depth=3", "dropout=0.1"),
    )
    forwards = [one.train(step) for step in (1, 2, 700)]
    np.random.seed(5)
    assert all(map(same, forwards, [other.train(step) for step in (700, 2, 1)][::-1]))
    assert not same(forwards[0], forwards[1])
    assert not same(forwards[0], batches_of("masking=bert", "seed=1").train(1))


@pytest.mark.parametrize("packed", ["true", "false"])
def test_validation_is_the_same_for_every_seed_and_batch_size(packed):
    one = batches_of("eval.tokens=1000", f"data.packed={packed}")
    other = batches_of("eval.tokens=1000", f"data.packed={packed}", "seed=3", "batch_size=5")
    assert np.array_equal(joined(one.validation()), joined(other.validation()))
    assert one.floor_loss == other.floor_loss
    assert sum(batch.inputs.size for batch in other.validation()) == 1000 // 32 * 32
    assert max(len(batch.inputs) for batch in other.validation()) == 5


def test_validation_is_spread_over_its_split(tmp_path):
    documents = [f"{letter * 40} {n}" for letter in "abcd" for n in range(300)]
    path = write(tmp_path / "sorted.txt", documents)
    inputs = joined(batches_of(f"data.path={path}", "eval.tokens=512").validation())[:, 0]
    assert set(b"abcd") <= set(inputs.ravel())


def test_causal_rows_are_windows_on_the_training_text():
    batch = batches_of("objective=clm").train(1)
    text = np.tile(load_corpus(configure()).train.tokens, 2).tobytes()
    assert batch.real is None
    assert batch.inputs.dtype == batch.targets.dtype == np.int64
    assert batch.inputs.shape == batch.targets.shape == (16, 32)
    assert np.array_equal(batch.inputs[:, 1:], batch.targets[:, :-1])
    assert all(row.astype("<u2").tobytes() in text for row in np.c_[batch.inputs, batch.targets[:, -1]])


def test_masks_follow_the_rate_and_berts_shares():
    plain = batches_of("batch_size=4096", "mask_rate=0.3").train(1)
    assert np.array_equal(plain.inputs == MASK, plain.targets != IGNORE)
    assert (plain.inputs == MASK).mean() == pytest.approx(0.3, abs=0.005)
    bert = batches_of("batch_size=4096", "mask_rate=0.3", "masking=bert").train(1)
    shown, hidden = bert.inputs[bert.targets != IGNORE], bert.targets[bert.targets != IGNORE]
    assert (shown == MASK).mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == hidden).mean() == pytest.approx(0.1, abs=0.01)
    assert PAD not in shown


@pytest.mark.parametrize("objective", ["mlm", "clm"])
def test_tiny_documents_among_blank_lines_give_no_empty_row(tmp_path, objective):
    path = write(tmp_path / "tiny.txt", [part for n in range(400) for part in (str(n), "   ")])
    batches = batches_of(f"data.path={path}", "data.packed=false", "batch_size=1", f"objective={objective}")
    for batch in [*map(batches.train, range(1, 200)), *batches.validation()]:
        assert (batch.targets != IGNORE).any()
        assert np.array_equal(batch.real, batch.inputs != PAD)
        assert (batch.targets[~batch.real] == IGNORE).all()
        assert 0 < batches.floor(batch) < np.inf


def test_one_pass_of_padded_rows_shows_each_document_once(tmp_path):
    path = write(tmp_path / "text.txt", sentences())
    documents = documents_of(corpus_of(path).train)
    options = ["data.packed=false", "seq_len=40", f"batch_size={len(documents)}"]
    batch = batches_of(f"data.path={path}", *options).train(2)
    rows = np.where(batch.targets == IGNORE, batch.inputs, batch.targets).tolist()
    assert sorted(rows) == sorted([*document.encode(), END, *[PAD] * 40][:40] for document in documents)


@pytest.mark.parametrize("count", [1, 7, 65_536, 200_001])
def test_a_pass_repeats_no_row_and_the_next_has_another_order(count):
    class Numbers:
        def take(self, numbers, shift):
            return (numbers + shift) % count

    rows = Numbers()
    rows.count, size = count, max(1, count - 3)
    assert len(np.unique(shuffled(rows, 0, 0, size))) == size
    both = shuffled(rows, 0, 0, 2 * count)
    assert np.array_equal(both[count // 2 :], shuffled(rows, 0, count // 2, 2 * count - count // 2))
    assert count == 1 or not np.array_equal(both[:count], both[count:])


def test_warnings_name_looping_and_cut_documents():
    assert batches_of().warnings == []
    passes = 3000 * 512 / len(load_corpus(configure()).train.tokens)
    assert f"loops over its training text {passes:.1f} times" in batches_of("steps=3000").warnings[0]
    assert "cuts each document at seq_len=32" in batches_of("data.packed=false", "steps=10").warnings[0]


@pytest.mark.parametrize(("count", "seq_len", "cause"), [(4, 8, "at least 500"), (30, 512, "seq_len=512")])
def test_a_short_text_is_refused(tmp_path, count, seq_len, cause):
    path = write(tmp_path / "short.txt", sentences(count))
    with pytest.raises(DataError, match=f"short.txt is too short.*{cause}"):
        batches_of(f"data.path={path}", f"seq_len={seq_len}")
