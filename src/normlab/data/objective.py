"""What a model is asked to predict: the inputs and targets of some rows, their loss, and that loss's floor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.config import Config
from normlab.data.corpus import Corpus, Ids
from normlab.data.counts import pair_counts, token_counts
from normlab.data.floor import BERT_KEPT, BERT_MASKED, CausalFloor, Floor, MaskedFloor

IGNORE = -100
# A torch.Tensor, of which this package uses only the methods.
Tensor = Any
Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """[targets], in nats, from the logits [targets, V]."""
    return -logits.log_softmax(-1).gather(-1, targets[:, None])[:, 0]


@dataclass(frozen=True)
class Batch:
    inputs: Ids
    """[rows, positions]"""
    targets: Ids
    """What each position should predict, or IGNORE. Every row has a target."""
    real: NDArray[np.bool_] | None
    """False at padding. None if rows are packed."""
    held_out: bool = False
    loss: Loss = cross_entropy
    counted: Ids | None = None
    """[rows, 1]: whether the floor's counts include each training row. None if they include all."""

    @property
    def tokens(self) -> int:
        """How many positions are not padding."""
        return self.inputs.size if self.real is None else int(self.real.sum())

    def rows(self, which: slice) -> "Batch":
        real = None if self.real is None else self.real[which]
        counted = None if self.counted is None else self.counted[which]
        return replace(
            self, inputs=self.inputs[which], targets=self.targets[which], real=real, counted=counted
        )


class Objective(ABC):
    """Whether it is causal and whether it masks are in config/schema.py, since the settings depend on them."""

    lookahead = 0
    """How many more tokens a row has than the model sees."""
    loss = staticmethod(cross_entropy)

    def __init__(self, corpus: Corpus, config: Config) -> None:
        self.corpus, self.config, self.vocabulary = corpus, config, corpus.vocabulary

    @abstractmethod
    def split(self, rows: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        """The inputs and the targets."""

    @abstractmethod
    def floor(self) -> Floor:
        """The best prediction without context."""

    def batch(self, rows: Ids, random: np.random.Generator, held_out: bool) -> Batch:
        inputs, targets = self.split(rows, random)
        real = None if self.config.data.packed else inputs != self.vocabulary.pad
        return Batch(inputs, targets, real, held_out, self.loss)


class NextToken(Objective):
    lookahead = 1

    def split(self, rows: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        pad = self.vocabulary.pad
        padding = rows[:, 1:] == pad
        return np.where(padding, pad, rows[:, :-1]), np.where(padding, IGNORE, rows[:, 1:])

    def floor(self) -> Floor:
        return CausalFloor(*pair_counts(self.corpus, self.config), self.vocabulary)


class MaskedTokens(Objective):
    def split(self, rows: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        vocabulary = self.vocabulary
        draws = np.where(rows == vocabulary.pad, 1.0, random.random(rows.shape))
        chosen = draws < self.config.mask_rate
        # At least one in each row, so that no share of a batch averages over nothing.
        chosen[np.arange(len(rows)), draws.argmin(axis=1)] = True
        shown = np.full_like(rows, vocabulary.mask)
        if self.config.masking == "bert":
            fate = random.random(rows.shape)
            other = np.where(fate < 1 - BERT_KEPT, random.integers(vocabulary.targets, size=rows.shape), rows)
            shown = np.where(fate < BERT_MASKED, shown, other)
        return np.where(chosen, shown, rows), np.where(chosen, rows, IGNORE)

    def floor(self) -> Floor:
        return MaskedFloor(*token_counts(self.corpus, self.config), self.vocabulary)


OBJECTIVES: dict[str, type[Objective]] = {"mlm": MaskedTokens, "clm": NextToken}
