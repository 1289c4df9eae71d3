"""How often each target, or each pair of input and target, occurs in the training rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from normlab.config import Config
from normlab.data import cache
from normlab.data.corpus import Corpus, Ids, Split
from normlab.data.objective import target_weight

Counts = NDArray[np.float64]
_Events = Iterator[tuple[Ids, Counts | None]]
_DENSE_CODES = 1 << 22


def training_counts(corpus: Corpus, config: Config) -> tuple[Ids, Counts]:
    """Sorted codes and their counts. A code is the target, or under clm input * targets + target."""
    split, causal = corpus.train, config.objective == "clm"
    if config.data.packed:
        name, events = f"{config.objective}-packed", _packed(split, causal)
    else:
        rate = None if causal else config.mask_rate
        name, events = f"{config.objective}-{config.seq_len}-{rate}", _padded(split, config.seq_len, rate)

    def build(folder: Path) -> None:
        codes, counts = _tally(events, corpus.vocabulary.targets ** (2 if causal else 1))
        np.save(folder / "codes.npy", codes)
        np.save(folder / "counts.npy", counts)

    folder = corpus.folder / f"counts-{name}"
    cache.ensure(folder, build)
    return np.load(folder / "codes.npy"), np.load(folder / "counts.npy")


def _packed(split: Split, causal: bool) -> _Events:
    last = split.vocabulary.end
    for chunk in split.chunks():
        yield (_pairs(last, chunk, split) if causal else chunk), None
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
            yield _pairs(last, chunk, split)[(positions > 0) & (positions <= seq_len)], None
        else:
            kept = positions < seq_len
            lengths = np.minimum(split.ends[documents[kept]] - starts[kept], seq_len)
            yield chunk[kept], target_weight(lengths, mask_rate)
        last, offset = int(chunk[-1]), offset + len(chunk)


def _pairs(last: int, chunk: Ids, split: Split) -> Ids:
    previous: Ids = np.concatenate([[last], chunk[:-1]])
    return previous * split.vocabulary.targets + chunk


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
