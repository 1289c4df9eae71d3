"""How often each target, or each pair of input and target, occurs in the training rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from normlab.config import Config
from normlab.data import cache
from normlab.data.corpus import Corpus, Ids, Split, Vocabulary

Counts = NDArray[np.float64]
_Events = Iterator[tuple[Ids, Counts | None]]
_DENSE_CODES = 1 << 22


def token_counts(corpus: Corpus, config: Config) -> tuple[Ids, Counts]:
    """The sorted tokens, and how often each is a target of masking."""
    return _counts(corpus, config, config.mask_rate)


def pair_counts(corpus: Corpus, config: Config) -> tuple[Ids, Counts]:
    """The sorted codes, input * targets + target, of neighbouring tokens, and their counts."""
    return _counts(corpus, config, None)


def _counts(corpus: Corpus, config: Config, mask_rate: float | None) -> tuple[Ids, Counts]:
    pairs = mask_rate is None
    if config.data.packed:
        rows, events = "packed", _packed(corpus, pairs)
    else:
        assert isinstance(corpus.train, Split)
        rows, events = f"{config.seq_len}-{mask_rate}", _padded(corpus.train, config.seq_len, mask_rate)

    def build(folder: Path) -> None:
        codes, counts = _tally(events, corpus.vocabulary.targets ** (2 if pairs else 1))
        np.save(folder / "codes.npy", codes)
        np.save(folder / "counts.npy", counts)

    folder = corpus.folder / f"counts-{'pairs' if pairs else 'tokens'}-{rows}"
    cache.ensure(folder, build)
    return np.load(folder / "codes.npy"), np.load(folder / "counts.npy")


def _packed(corpus: Corpus, pairs: bool) -> _Events:
    last = corpus.vocabulary.end
    for chunk in corpus.train.chunks():
        yield (_pairs(last, chunk, corpus.vocabulary) if pairs else chunk), None
        last = int(chunk[-1])


def _padded(split: Split, seq_len: int, mask_rate: float | None) -> _Events:
    """Only the beginnings of documents are trained on, and they differ from the rest."""
    last, offset = split.vocabulary.end, 0
    for chunk in split.chunks():
        first = int(np.searchsorted(split.ends, offset, side="right"))
        closes = chunk == split.vocabulary.end
        documents = first + np.cumsum(closes) - closes
        starts = np.where(documents > 0, split.ends[documents - 1], 0)
        positions = offset + np.arange(len(chunk)) - starts
        if mask_rate is None:
            yield _pairs(last, chunk, split.vocabulary)[(positions > 0) & (positions <= seq_len)], None
        else:
            kept = positions < seq_len
            lengths = np.minimum(split.ends[documents[kept]] - starts[kept], seq_len)
            yield chunk[kept], _target_weight(lengths, mask_rate)
        last, offset = int(chunk[-1]), offset + len(chunk)


def _target_weight(lengths: Ids, rate: float) -> Counts:
    """How often a token in a row of this length is a target, relative to one in a very long row."""
    return np.asarray(1 + (1 - rate) ** lengths / (lengths * rate), np.float64)


def _pairs(last: int, chunk: Ids, vocabulary: Vocabulary) -> Ids:
    previous: Ids = np.concatenate([[last], chunk[:-1]])
    return previous * vocabulary.targets + chunk


def _tally(events: Iterable[tuple[Ids, Counts | None]], possible: int) -> tuple[Ids, Counts]:
    if possible <= _DENSE_CODES:
        table = np.zeros(possible)
        for seen, weights in events:
            table += np.bincount(seen, weights, possible)
        return np.flatnonzero(table), table[table > 0]
    # The last code is above all others, so that every search lands on an entry.
    codes, counts = np.array([possible]), np.zeros(1)
    for seen, weights in events:
        new, inverse = np.unique(seen, return_inverse=True)
        amounts = np.bincount(inverse, weights, len(new))
        places = np.searchsorted(codes, new)
        known = codes[places] == new
        counts[places[known]] += amounts[known]
        codes = np.insert(codes, places[~known], new[~known])
        counts = np.insert(counts, places[~known], amounts[~known])
    return codes[:-1], counts[:-1]
