"""Turn rows of tokens into inputs and targets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from normlab.data.corpus import Ids, Vocabulary

IGNORE = -100
# Devlin et al. 2019 (arXiv:1810.04805): a target shows the mask, a random token or itself.
BERT_MASKED, BERT_RANDOM, BERT_KEPT = 0.8, 0.1, 0.1


@dataclass(frozen=True)
class Batch:
    inputs: Ids
    """[rows, positions]"""
    targets: Ids
    """What each position should predict, or IGNORE. Every row has a target."""
    real: NDArray[np.bool_] | None
    """False at padding. None if rows are packed."""
    held_out: bool = False

    @property
    def tokens(self) -> int:
        """How many positions are not padding."""
        return self.inputs.size if self.real is None else int(self.real.sum())

    def rows(self, which: slice) -> "Batch":
        real = None if self.real is None else self.real[which]
        return Batch(self.inputs[which], self.targets[which], real, self.held_out)


def causal(rows: Ids, vocabulary: Vocabulary) -> tuple[Ids, Ids]:
    """`rows` are one token longer than the result."""
    padding = rows[:, 1:] == vocabulary.pad
    return np.where(padding, vocabulary.pad, rows[:, :-1]), np.where(padding, IGNORE, rows[:, 1:])


def masked(
    rows: Ids, vocabulary: Vocabulary, rate: float, rule: str, random: np.random.Generator
) -> tuple[Ids, Ids]:
    draws = np.where(rows == vocabulary.pad, 1.0, random.random(rows.shape))
    chosen = draws < rate
    # At least one in each row, so that no share of a batch averages over nothing.
    chosen[np.arange(len(rows)), draws.argmin(axis=1)] = True
    shown = np.full_like(rows, vocabulary.mask)
    if rule == "bert":
        fate = random.random(rows.shape)
        other = np.where(fate < 1 - BERT_KEPT, random.integers(vocabulary.targets, size=rows.shape), rows)
        shown = np.where(fate < BERT_MASKED, shown, other)
    return np.where(chosen, shown, rows), np.where(chosen, rows, IGNORE)


def target_weight(lengths: Ids, rate: float) -> NDArray[np.float64]:
    """How often a token in a row of this length is a target, relative to one in a very long row."""
    return np.asarray(1 + (1 - rate) ** lengths / (lengths * rate), np.float64)
