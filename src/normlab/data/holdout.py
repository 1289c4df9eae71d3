"""Which documents are for validation. Content decides, so order cannot bias it and copies cannot leak."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from normlab.data.corpus import Ids
from normlab.data.spool import Spool

VALIDATION_SHARE = 0.1
VALIDATION_BYTES = 4_000_000
_BUCKETS = 1 << 20


@dataclass(frozen=True)
class Subset:
    """The documents of a spool whose fingerprints `keep` accepts."""

    spool: Spool
    keep: Callable[[Ids], NDArray[np.bool_]]
    size: int

    def __iter__(self) -> Iterator[list[bytes]]:
        for documents, fingerprints in self.spool:
            if kept := list(compress(documents, self.keep(fingerprints).tolist())):
                yield kept


def hold_out(spool: Spool) -> tuple[Subset, Subset]:
    """Training and validation subsets of one text."""
    sizes = np.zeros(_BUCKETS, np.int64)
    for documents, fingerprints in spool:
        np.add.at(sizes, fingerprints % _BUCKETS, _sizes(documents))
    wanted = min(VALIDATION_SHARE * spool.size, VALIDATION_BYTES)
    # One huge or much repeated document must not become the whole validation text.
    fitting = np.flatnonzero((sizes > 0) & (sizes <= max(wanted, sizes[sizes > 0].min())))
    chosen = fitting[: np.searchsorted(np.cumsum(sizes[fitting]), wanted) + 1]
    held = np.zeros(_BUCKETS, np.bool_)
    held[chosen] = True
    size = int(sizes[chosen].sum())
    return (
        Subset(spool, lambda fingerprints: ~held[fingerprints % _BUCKETS], spool.size - size),
        Subset(spool, lambda fingerprints: held[fingerprints % _BUCKETS], size),
    )


def keep_apart(train: Spool, validation: Spool) -> tuple[Subset, Subset, int]:
    """Subsets of two texts, and the number of validation documents dropped because training has them too."""
    known = np.unique(np.concatenate([fingerprints for _, fingerprints in validation]))
    leaked = np.zeros(len(known), np.bool_)
    for _, fingerprints in train:
        places = np.searchsorted(known, fingerprints) % len(known)
        leaked[places[known[places] == fingerprints]] = True

    def is_unseen(fingerprints: Ids) -> NDArray[np.bool_]:
        return ~leaked[np.searchsorted(known, fingerprints)]

    size = dropped = 0
    for documents, fingerprints in validation:
        unseen = is_unseen(fingerprints)
        size += int(_sizes(documents)[unseen].sum())
        dropped += int((~unseen).sum())
    everything = Subset(train, lambda fingerprints: np.ones(len(fingerprints), np.bool_), train.size)
    return everything, Subset(validation, is_unseen, size), dropped


def _sizes(documents: list[bytes]) -> Ids:
    return np.fromiter(map(len, documents), np.int64, len(documents)) + 1
