"""Cut a split into rows, and put them in order."""

from functools import lru_cache

import numpy as np

from normlab.data.corpus import Ids, Split
from normlab.data.shards import TokenFiles

_STRATA = 1 << 16


class Packed:
    """Windows on the documents laid end to end."""

    def __init__(self, split: Split | TokenFiles, seq_len: int, span: int) -> None:
        self._split, self._seq_len, self._span = split, seq_len, span
        self.count = (split.size - (span - seq_len)) // seq_len

    def take(self, numbers: Ids, shift: int = 0) -> Ids:
        """`shift` moves the cuts."""
        return self._at(numbers * self._seq_len + shift % self._split.size)

    def _at(self, starts: Ids) -> Ids:
        return self._split.windows(starts, self._span)


class Counted(Packed):
    """In place of each window of shards, 1 if the floor has counted it and else 0."""

    _split: TokenFiles

    def _at(self, starts: Ids) -> Ids:
        return self._split.is_counted(starts + self._span // 2)[:, None].astype(np.int64)


class Padded:
    """One document a row: its beginning if it is long, with padding if it is short."""

    def __init__(self, split: Split, span: int) -> None:
        self._split, self._offsets = split, np.arange(span)
        self.count = len(split.ends)

    def take(self, numbers: Ids, shift: int = 0) -> Ids:
        numbers, ends = (numbers + shift) % self.count, self._split.ends
        places = np.where(numbers > 0, ends[numbers - 1], 0)[:, None] + self._offsets
        tokens = self._split.tokens.take(places, mode="clip").astype(np.int64)
        return np.where(places < ends[numbers, None], tokens, self._split.vocabulary.pad)


def shuffled(rows: Packed | Padded, seed: int, first: int, count: int) -> Ids:
    """Rows `first` onwards of an endless series of passes, each in a new order and without repeats.

    Memory does not grow with the text: neighbouring rows form a stratum, and only the strata are permuted.
    """
    depth = -(-rows.count // _STRATA)
    strata = rows.count // depth
    parts = []
    while count:
        epoch, done = divmod(first, strata * depth)
        laps, places = np.divmod(np.arange(done, min(done + count, strata * depth)), strata)
        order, phase, shift = _plan(seed, epoch, strata, depth)
        parts.append(rows.take(order[places] * depth + (phase[places] + laps) % depth, shift))
        first, count = first + len(places), count - len(places)
    return np.concatenate(parts)


@lru_cache(maxsize=2)
def _plan(seed: int, epoch: int, strata: int, depth: int) -> tuple[Ids, Ids, int]:
    random = generator(seed, "order", epoch)
    return random.permutation(strata), random.integers(depth, size=strata), int(random.integers(1 << 62))


def generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), number)))
