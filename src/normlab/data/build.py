"""Read a source, split it and write its tokens into a folder."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np

from normlab.config.data import DataConfig
from normlab.data.corpus import MANIFEST, Split
from normlab.data.holdout import VALIDATION_BYTES, VALIDATION_SHARE, Part, hold_out, keep_apart
from normlab.data.progress import progress
from normlab.data.source import Documents, Reading, Source
from normlab.data.spool import Spool
from normlab.data.tokenizer import Recipe, Tokenizer
from normlab.errors import DataError


def build(source: Source, config: DataConfig, recipe: Recipe, folder: Path) -> None:
    reading = Reading(config.column, config.encoding)
    budget = config.max_tokens or math.inf
    limit = budget * recipe.bytes_per_token
    notes = []
    if source.validation:
        # The smaller text goes first, so that a fault in it shows early.
        apart = _read(source, source.validation, reading, folder / "validation.text", limit)
        text = _read(source, source.train, reading, folder / "train.text", limit)
        train, validation, dropped = keep_apart(text, apart)
        if not validation.size:
            raise DataError(f"{source.name}: every validation document is also in the training text.")
        if dropped:
            notes.append(f"Dropped {dropped:,} validation documents that the training text holds too.")
    else:
        limit += 2 * min(VALIDATION_SHARE * limit, VALIDATION_BYTES)
        train, validation = hold_out(_read(source, source.train, reading, folder / "train.text", limit))
        if not train.size:
            raise DataError(
                f"{source.name} is too short: it holds only one distinct document, so none is left for "
                "validation. Give more text, or a data.validation_path."
            )
    notes += [f"Skipped {count:,} {reason}." for reason, count in reading.skipped.items()]

    with progress("Fitting the tokenizer"):
        tokenizer = recipe.fit(train)
    digests = [
        _write(source, part, tokenizer, Split(folder, name, tokenizer.vocabulary), budget)
        for name, part in (("train", train), ("validation", validation))
    ]
    for spool in {train.spool, validation.spool}:
        spool.path.unlink()
    tokenizer.save(folder)
    manifest = {
        "tokenizer": recipe.config.name,
        "text_tokens": tokenizer.vocabulary.text_tokens,
        "data_hash": hashlib.sha256(b"".join(digests)).hexdigest(),
        "read_as": list(reading.read_as),
        "notes": notes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _read(source: Source, documents: Documents, reading: Reading, path: Path, limit: float) -> Spool:
    spool = Spool(path)
    with progress("Reading") as advance:
        for size in spool.fill(documents(reading), limit):
            advance(size)
    if not spool.size:
        raise DataError(f"{source.name}: the {path.stem} text is empty.")
    return spool


def _write(source: Source, part: Part, tokenizer: Tokenizer, split: Split, budget: float) -> bytes:
    """Returns the digest of the tokens."""
    digest, written = hashlib.sha256(), 0
    with (
        split.token_file.open("wb") as tokens,
        split.end_file.open("wb") as ends,
        progress("Tokenising", part.size) as advance,
    ):
        for documents in part:
            ids = tokenizer.encode(documents)
            if written + len(ids) > budget:
                ids = ids[: int(budget) - written]
                ids[-1] = split.vocabulary.end
                if len(ids) == 1 or ids[-2] == split.vocabulary.end:
                    ids, budget = ids[:-1], budget - 1
            tokens.write(ids.data)
            digest.update(ids.data)
            ends.write((np.flatnonzero(ids == split.vocabulary.end) + written + 1).astype("<i8").data)
            written += len(ids)
            advance(sum(map(len, documents)) + len(documents))
            if written >= budget:
                break
    if not written:
        raise DataError(f"{source.name}: the tokenizer makes no token of the {split.name} text.")
    return digest.digest()
