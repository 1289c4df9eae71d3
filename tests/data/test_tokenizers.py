import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from normlab.data import tokenizer
from normlab.errors import DataError
from texts import batches_of, corpus_of, documents_of, sentences, write

TRAIN = [f"{text} <unk> [MASK] 西遊記" for text in sentences()]
VALIDATION = [f"{text} 🙂 zqzqzq" for text in sentences(seed=1)]


@pytest.fixture
def apart(tmp_path):
    validation = write(tmp_path / "validation.txt", VALIDATION)
    return write(tmp_path / "train.txt", TRAIN), f"data.validation_path={validation}"


def ids_of(split):
    assert split.tokens.max() == split.vocabulary.end
    return [part[:-1].tolist() for part in np.split(split.tokens, split.ends[:-1])]


def test_bytes_keep_literal_special_tokens_as_text(apart):
    assert documents_of(corpus_of(*apart).train) == TRAIN


def test_characters_come_from_the_training_split(apart):
    corpus = corpus_of(*apart, "tokenizer=char")
    alphabet = (corpus.folder / "alphabet.txt").read_text("utf-8")
    assert set(alphabet) == set("".join(TRAIN))
    assert ["".join(alphabet[i] for i in ids) for ids in ids_of(corpus.train)] == TRAIN
    assert ids_of(corpus.validation)[0][VALIDATION[0].index("🙂")] == len(alphabet)


def test_bpe_is_lossless_and_learns_from_the_training_split_alone(apart, monkeypatch):
    monkeypatch.setattr(tokenizer, "_PIECE_CHARACTERS", 30)
    corpus = corpus_of(*apart, "tokenizer=bpe", "tokenizer.vocab_size=320")
    model = Tokenizer.from_file(str(corpus.folder / "tokenizer.json"))
    assert corpus.vocab_size == 320
    assert model.decode_batch(ids_of(corpus.train)) == TRAIN
    assert model.decode_batch(ids_of(corpus.validation)) == VALIDATION
    assert any("gradient" in token for token in model.get_vocab())
    assert not any("zq" in token for token in model.get_vocab())


def test_bpe_gives_the_same_tokens_when_trained_again(apart, monkeypatch, tmp_path):
    first = corpus_of(*apart, "tokenizer=bpe")
    monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path / "other"))
    assert corpus_of(*apart, "tokenizer=bpe").data_hash == first.data_hash


def test_a_pretrained_tokenizer_adds_nothing_cuts_nothing_and_reads_no_special_token(apart, tmp_path):
    words = sorted({word for text in TRAIN for word, _ in pre_tokenizers.Whitespace().pre_tokenize_str(text)})
    # Ids past 16 bits.
    vocabulary = {word: n for n, word in enumerate([*(f"unused{n}" for n in range(70_000)), *words])}
    model = Tokenizer(models.WordLevel(vocabulary, "unused0"))
    model.pre_tokenizer = pre_tokenizers.Whitespace()
    expected = [model.encode(text).ids for text in TRAIN]
    model.add_special_tokens(["[MASK]", "<unk>"])
    model.post_processor = processors.TemplateProcessing("unused1 $A", special_tokens=[("unused1", 1)])
    model.enable_truncation(4)
    model.enable_padding(length=64)
    model.save(str(tmp_path / "tokenizer.json"))
    options = ["tokenizer=pretrained", f"tokenizer.id={tmp_path}"]
    assert ids_of(corpus_of(*apart, *options).train) == expected
    # A table of all pairs would take 39 GB.
    assert np.isfinite(batches_of(f"data.path={apart[0]}", *options, "objective=clm").floor_loss)


def test_a_file_that_is_no_tokenizer_is_refused(apart):
    with pytest.raises(DataError, match=r"train\.txt is not a tokenizer\.json"):
        corpus_of(*apart, "tokenizer=pretrained", f"tokenizer.id={apart[0]}")


@pytest.mark.network
def test_bert_by_name_matches_transformers(apart):
    from transformers import AutoTokenizer

    corpus = corpus_of(*apart, "tokenizer=pretrained", "tokenizer.id=google-bert/bert-base-uncased")
    peer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased", split_special_tokens=True)
    assert ids_of(corpus.train) == peer(TRAIN, add_special_tokens=False)["input_ids"]
    assert peer.mask_token_id not in corpus.train.tokens
    assert corpus.vocab_size == 30_522 + 3
