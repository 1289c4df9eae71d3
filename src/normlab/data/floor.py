"""The best prediction of a target from its position's input token alone: what zero layers can reach.

Counts are smoothed by absolute discounting (Ney, Essen and Kneser 1994), and pairs back off to how many
different tokens a target follows (Kneser and Ney 1995).

A training target is taken out of the counts before it is scored. Otherwise the floor would have seen its
own answer, and with a large vocabulary it would lie far below anything that a model reaches in one pass.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from normlab.data.corpus import Ids, Vocabulary
from normlab.data.counts import Counts

# Devlin et al. 2019 (arXiv:1810.04805): a target shows the mask, a random token or itself.
BERT_MASKED, BERT_RANDOM, BERT_KEPT = 0.8, 0.1, 0.1

Probabilities = NDArray[np.float64]
Floor = Callable[[Ids, Ids, Ids], Probabilities]
"""Each target's probability, from the inputs, the targets and how often each target is in the counts itself."""


def _discount(counts: Counts) -> float:
    once, twice = (int(np.count_nonzero(np.rint(counts) == times)) + 1 for times in (1, 2))
    return once / (once + 2 * twice)


class _Unigram:
    def __init__(self, counts: Counts) -> None:
        self._counts, self._discount = counts, _discount(counts)
        self._total = float(counts.sum())
        self._spread = self._discount * np.count_nonzero(counts) / len(counts)

    def __call__(self, tokens: Ids, left_out: Ids) -> Probabilities:
        kept = np.maximum(self._counts[tokens] - left_out - self._discount, 0)
        return np.asarray((kept + self._spread) / np.maximum(self._total - left_out, 1))


class MaskedFloor:
    """The unigram at a mask token. At a visible token, Bayes' rule for whether it was kept or replaced."""

    def __init__(self, codes: Ids, counts: Counts, vocabulary: Vocabulary) -> None:
        self._unigram = _Unigram(np.bincount(codes, counts, vocabulary.targets).astype(np.float64))
        self._vocabulary = vocabulary

    def __call__(self, inputs: Ids, targets: Ids, left_out: Ids) -> Probabilities:
        probabilities = self._unigram(targets, left_out)
        visible = inputs != self._vocabulary.mask
        if visible.any():
            shown, replaced = inputs[visible], BERT_RANDOM / self._vocabulary.targets
            same = shown == targets[visible]
            evidence = BERT_KEPT * self._unigram(shown, left_out[visible] * same) + replaced
            probabilities[visible] *= (BERT_KEPT * same + replaced) / evidence
        return probabilities


class CausalFloor:
    """The bigram. Only pairs that occur are stored."""

    def __init__(self, codes: Ids, counts: Counts, vocabulary: Vocabulary) -> None:
        self._codes, self._counts, self._size = codes, counts, vocabulary.targets
        self._discount = _discount(counts)
        self._totals = np.bincount(codes // self._size, counts, self._size)
        self._followers = np.bincount(codes // self._size, minlength=self._size)
        self._backoff = _Unigram(np.bincount(codes % self._size, minlength=self._size).astype(np.float64))

    def __call__(self, inputs: Ids, targets: Ids, left_out: Ids) -> Probabilities:
        codes = inputs * self._size + targets
        places = np.searchsorted(self._codes, codes) % len(self._codes)
        counts = np.where(self._codes[places] == codes, self._counts[places], 0)
        removed = np.minimum(counts, left_out)
        vanished = removed * (counts == 1)
        backoff = self._backoff(targets, vanished)
        kept = np.maximum(counts - removed - self._discount, 0)
        spread = self._discount * (self._followers[inputs] - vanished) * backoff
        totals = self._totals[inputs] - removed
        return np.where(totals > 0, (kept + spread) / np.maximum(totals, 1), backoff)
