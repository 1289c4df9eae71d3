"""A run's batches: a pure function of the corpus, the seed and the step."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from normlab.config import Config
from normlab.config.skips import batch_number
from normlab.data.corpus import Corpus, Ids, Split
from normlab.data.lengths import token_bytes
from normlab.data.objective import IGNORE, OBJECTIVES, Batch
from normlab.data.rows import Counted, Packed, Padded, generator, shuffled
from normlab.data.shards import TokenFiles
from normlab.data.special_tokens import SpecialTokens
from normlab.errors import DataError

MIN_TRAINING_TOKENS = 500
_FEW_TARGETS = 200


class Batches:
    def __init__(self, corpus: Corpus, config: Config, row_offset: int = 0) -> None:
        """`row_offset` is how many more rows the earlier steps took than they would at this batch_size."""
        self._corpus, self._config, self.row_offset = corpus, config, row_offset
        self._objective = OBJECTIVES[config.objective](corpus, config)
        self._special = SpecialTokens(corpus, config) if config.is_pretrained else None
        self._span = config.seq_len + self._objective.lookahead
        self._train, self._validation = self._rows(corpus.train), self._rows(corpus.validation)
        self._check_size()
        self._floor = self._objective.floor()
        self.warnings = self._warnings()

    def train(self, step: int) -> Batch:
        """The whole global batch of a step, counted from 1."""
        seed, size = self._config.seed, self._config.batch_size
        number = batch_number(step, self._config.skip_batches)
        first, split = self.row_offset + (number - 1) * size, self._corpus.train
        batch = self._batch(shuffled(self._train, seed, first, size), generator(seed, "mask", number), False)
        if isinstance(split, TokenFiles):
            counted = shuffled(Counted(split, self._config.seq_len, self._span), seed, first, size)
            return replace(batch, counted=counted)
        return batch

    def validation(self) -> list[Batch]:
        """The same rows and masks for every seed, batch size and method."""
        size = self._config.batch_size
        return [
            self._held_out.rows(slice(row, row + size)) for row in range(0, len(self._held_out.inputs), size)
        ]

    def floor(self, batch: Batch) -> float:
        """The mean loss on this batch's targets of the best prediction without context."""
        scored = batch.targets != IGNORE
        inputs, targets = batch.inputs[scored], batch.targets[scored]
        if self._special is not None:
            inputs, targets = self._special.as_ours(inputs), self._special.as_ours(targets)
        counted = int(not batch.held_out) if batch.counted is None else batch.counted
        probabilities = self._floor(inputs, targets, np.broadcast_to(counted, scored.shape)[scored])
        return float(-np.log(probabilities).mean())

    @cached_property
    def floor_loss(self) -> float:
        """The floor on all validation targets."""
        return self.floor(self._held_out)

    def bytes_per_token(self) -> float | None:
        """The mean over the validation targets. None for a masked model, whose loss is no likelihood of the text."""
        if not self._config.causal:
            return None
        targets = self._held_out.targets[self._held_out.targets != IGNORE]
        lengths = token_bytes(self._corpus)[self._special.as_ours(targets) if self._special else targets]
        return float(lengths.mean()) if lengths.all() else None

    @cached_property
    def _held_out(self) -> Batch:
        available = self._validation.count
        count = min(available, max(1, self._config.eval.tokens // self._config.seq_len))
        rows = self._validation.take((2 * np.arange(count) + 1) * available // (2 * count))
        return self._batch(rows, generator(0, "validation", 0), held_out=True)

    def _batch(self, rows: Ids, random: np.random.Generator, held_out: bool) -> Batch:
        batch = self._objective.batch(rows, random, held_out)
        return batch if self._special is None else self._special.for_model(batch)

    def _rows(self, split: Split | TokenFiles) -> Packed | Padded:
        if self._config.data.packed or isinstance(split, TokenFiles):
            return Packed(split, self._config.seq_len, self._span)
        return Padded(split, self._span)

    def _check_size(self) -> None:
        train, validation = self._corpus.train.size, self._corpus.validation.size
        if train < MIN_TRAINING_TOKENS:
            raise DataError(
                f"{self._corpus.source} is too short: it leaves {train:,} tokens for training, "
                f"and at least {MIN_TRAINING_TOKENS} are needed."
            )
        if not self._train.count or not self._validation.count:
            raise DataError(
                f"{self._corpus.source} is too short for seq_len={self._config.seq_len}: it has {train:,} "
                f"training and {validation:,} validation tokens, and each split must hold at least one sequence. "
                "Give more text or a smaller seq_len."
            )

    def _warnings(self) -> list[str]:
        config, warnings = self._config, []
        passes = (self.row_offset + config.steps * config.batch_size) / self._train.count
        if passes > 1:
            warnings.append(
                f"This run loops over its training text {passes:,.1f} times, so the model can memorise it: "
                "trust the validation loss, or give more text."
            )
        if not config.data.packed and isinstance(self._corpus.train, Split):
            ends = self._corpus.train.ends[:100_000]
            lost = np.maximum(np.diff(ends, prepend=0) - self._span, 0).sum() / ends[-1]
            if lost > 0.1:
                warnings.append(
                    f"data.packed=false cuts each document at seq_len={config.seq_len}, "
                    f"which leaves about {lost:.0%} of the text unused."
                )
        if config.eval.tokens < config.seq_len:
            warnings.append(
                f"eval.tokens={config.eval.tokens} is less than one sequence, so validation uses one sequence."
            )
        targets = np.count_nonzero(self._held_out.targets != IGNORE)
        if targets < _FEW_TARGETS and len(self._held_out.inputs) == self._validation.count:
            warnings.append(f"The validation text gives only {targets} targets, so its loss is noisy.")
        return warnings
