"""Read a source, split it and write its tokens into a folder."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from normlab.config.data import DataConfig
from normlab.data.corpus import MANIFEST, Split
from normlab.data.holdout import VALIDATION_BYTES, VALIDATION_SHARE, Subset, hold_out, keep_apart
from normlab.data.source import Documents, ReadContext, Source
from normlab.data.spool import Spool
from normlab.data.tokenizer import Tokenizer, TokenizerSpec
from normlab.errors import DataError
from normlab.progress import Progress, plain_console

_NO_EFFECT = {
    "data.column": "has no table or record to choose from. A table in a .txt file needs the ending .tsv",
    "data.encoding": "states its own encoding (it is Parquet or Arrow)",
    "data.document": "has no plain text: each of its rows is a document",
}
_DAMAGED = "Characters lost in an earlier conversion (U+FFFD)"
_SAMPLE_CHARACTERS = 60


def build(source: Source, config: DataConfig, spec: TokenizerSpec, folder: Path) -> None:
    context = ReadContext(config.column, config.encoding, config.document)
    budget = config.max_tokens or math.inf
    train, validation = _split(source, context, folder, budget * spec.bytes_per_token)
    for key, reason in _NO_EFFECT.items():
        if getattr(config, key.removeprefix("data.")) and key not in context.used:
            raise DataError(f"{key} has no effect: {source.name} {reason}.")
    notes = [f"{warning}: {count:,}." for warning, count in context.warnings.items() if count]
    if config.encoding:
        notes.append(f"Check that data.encoding={config.encoding} gives readable text: {_sample(train)!r}")

    with progress("Fitting the tokenizer"):
        tokenizer = spec.fit(train)
    digests = [
        _write(source, train, tokenizer, Split(folder, "train", tokenizer.vocabulary), budget),
        _write(source, validation, tokenizer, Split(folder, "validation", tokenizer.vocabulary), math.inf),
    ]
    for spool in {train.spool, validation.spool}:
        spool.path.unlink()
    tokenizer.save(folder)
    manifest = {
        "tokenizer": spec.config.name,
        "text_tokens": tokenizer.vocabulary.text_tokens,
        "data_hash": hashlib.sha256(b"".join(digests)).hexdigest(),
        "read_as": list(context.read_as),
        "notes": notes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _split(source: Source, context: ReadContext, folder: Path, limit: float) -> tuple[Subset, Subset]:
    """`limit` is the bytes of training text that are enough."""
    if not source.validation:
        limit += 2 * min(VALIDATION_SHARE * limit, VALIDATION_BYTES)
        train, validation = hold_out(_read(source, source.train, context, folder / "train.text", limit))
        if not train.size:
            raise DataError(
                f"{source.name} is too short: it holds only one distinct document, so none is left for "
                "validation. Give more text, or a data.validation_path."
            )
        return train, validation
    # The smaller text goes first, so that a fault in it shows early.
    enough = max(VALIDATION_SHARE * limit, VALIDATION_BYTES)
    apart = _read(source, source.validation, context, folder / "validation.text", enough)
    train, validation, dropped = keep_apart(
        _read(source, source.train, context, folder / "train.text", limit), apart
    )
    if not validation.size:
        raise DataError(f"{source.name}: every validation document is also in the training text.")
    context.warnings["Validation documents dropped because the training text has them too"] = dropped
    return train, validation


@contextmanager
def progress(stage: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount of bytes done."""
    done, of_total = 0, f" of {total / 1e6:,.0f}" if total else ""

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        display.show((done, total, f"{stage}: {done / 1e6:,.0f}{of_total} MB" if done else stage))

    with closing(Progress(plain_console(stderr=True), every_s=10)) as display:
        advance(0)
        yield advance


def _sample(subset: Subset) -> str:
    """The first stretch of text that a wrong encoding would garble."""
    text = b" ".join(next(iter(subset))).decode()
    beyond_ascii = re.search(r"[^\0-\x7f]", text)
    start = max(0, beyond_ascii.start() - _SAMPLE_CHARACTERS // 4) if beyond_ascii else 0
    return text[start : start + _SAMPLE_CHARACTERS]


def _read(source: Source, documents: Documents, context: ReadContext, path: Path, limit: float) -> Spool:
    spool = Spool(path)
    with progress("Reading") as advance:
        for text in spool.fill(documents(context), limit):
            advance(len(text))
            context.warnings[_DAMAGED] += text.count("\ufffd".encode())
    if not spool.size:
        raise DataError(f"{source.name}: the {path.stem} text is empty.")
    return spool


def _write(source: Source, subset: Subset, tokenizer: Tokenizer, split: Split, budget: float) -> bytes:
    """Returns the digest of the tokens."""
    digest, written = hashlib.sha256(), 0
    with (
        split.token_file.open("wb") as tokens,
        split.end_file.open("wb") as ends,
        progress("Tokenising", subset.size) as advance,
    ):
        for documents in subset:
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
