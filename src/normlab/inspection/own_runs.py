"""The input for one of normlab's own runs: its validation text or another, under its own objective."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from normlab.config import Config
from normlab.data import IGNORE, Batch, Batches, Corpus, load_corpus
from normlab.data.corpus import Ids
from normlab.data.objective import OBJECTIVES
from normlab.data.pretrained import read_tokenizer
from normlab.data.rows import generator
from normlab.data.special_tokens import SpecialTokens
from normlab.data.tokenizer import Bytes, Characters, Subwords, Tokenizer
from normlab.errors import RunError
from normlab.inspection.subject import PassArguments, Passes
from normlab.inspection.texts import ROW_TOKENS, Excerpt
from normlab.model.layout import first_tensor
from normlab.runs import Run
from normlab.runs.folder import ALPHABET, TOKENIZER
from normlab.runs.resume import consent, recorded_config


def passes_of_run(run: Run, text: Excerpt | None, tokens: int, trust_remote_code: bool) -> Passes:
    config = recorded_config(run, consent(run, trust_remote_code))
    corpus = load_corpus(config)
    if (
        corpus.data_hash != run.summary["data_hash"]
        and config.tokenizer.name != "byte"
        and not config.tokenizer.id
    ):
        raise RunError(f"The text has changed since {run.path} fitted its tokenizer to it. Restore the text.")
    tokenizer, spell = _tokenizer(corpus)
    if text is None:
        batches = Batches(corpus, config).validation()
        rows = [batch.rows(slice(row, row + 1)) for batch in batches for row in range(len(batch.inputs))]
        rows = rows[: max(1, tokens // config.seq_len)]
        description = f"{sum(row.tokens for row in rows):,} tokens of its validation text"
    elif tokenizer is None:
        raise RunError(f"{run.path} was trained on token ids, and has no tokenizer for {text.source}.")
    else:
        ids = tokenizer.encode([text.text.encode()]).astype(np.int64)
        text.check_length(len(ids) - 1)
        rows = list(_rows_of(ids[:tokens], corpus, config))
        description = text.describe(sum(row.tokens for row in rows), len(ids) > tokens)
    calls, scored = list(map(_arguments, rows)), max(1, ROW_TOKENS // config.seq_len)
    if scored < len(calls):
        description += f", in {len(calls)} rows; gradients and the layer drop use the first {scored}"
    return Passes(description, calls, calls[:scored], f"objective={config.objective}", spell)


def _tokenizer(corpus: Corpus) -> tuple[Tokenizer | None, Callable[[int], str | None] | None]:
    """With the text of each of its tokens."""
    if (file := corpus.folder / TOKENIZER).exists():
        model = read_tokenizer(file)
        return Subwords(model), model.id_to_token
    if (file := corpus.folder / ALPHABET).exists():
        return Characters([[file.read_bytes()]]), dict(enumerate(file.read_bytes().decode())).get
    if corpus.vocabulary == Bytes.vocabulary:
        return Bytes(), {byte: chr(byte) for byte in range(128)}.get
    return None, None


def _rows_of(ids: Ids, corpus: Corpus, config: Config) -> Iterator[Batch]:
    objective = OBJECTIVES[config.objective](corpus, config)
    special = SpecialTokens(corpus, config) if config.is_pretrained else None
    for start in range(0, len(ids) - objective.lookahead, config.seq_len):
        row = ids[None, start : start + config.seq_len + objective.lookahead]
        batch = objective.batch(row, generator(0, "validation", start), held_out=True)
        yield batch if special is None else special.for_model(batch)


def _arguments(row: Batch) -> PassArguments:
    """Without its padding, so that every kind of model is called alike."""
    real = slice(None) if row.real is None else row.real[0]
    inputs, targets = (torch.tensor(ids[0, real], dtype=torch.long) for ids in (row.inputs, row.targets))
    return PassArguments((inputs[None],), loss=partial(_losses, row, targets))


def _losses(row: Batch, targets: Tensor, output: Any) -> Tensor:
    logits = first_tensor(getattr(output, "logits", output))[0].float()
    targets = targets.to(logits.device)
    losses: Tensor = row.loss(logits[targets != IGNORE], targets[targets != IGNORE])
    return losses
