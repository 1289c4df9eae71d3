"""The `input_ids` column of a table that a tokenizer has been mapped over."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.data import formats
from normlab.data.formats import arrow, json_records
from normlab.data.source import ReadContext
from normlab.errors import DataError

IDS, _MASK = "input_ids", "attention_mask"
_LINES = (".jsonl", ".ndjson")
_BATCH_ROWS = 256


def holds_ids(path: Path, context: ReadContext, is_asked: bool) -> bool:
    """Unless ids were asked for, a table that also has text is read as text."""
    try:
        first = next(_rows(path, context, None), None)
    except DataError:
        if is_asked:
            raise
        # The reader of text says what is wrong with it.
        return False
    if not isinstance(first, dict) or not isinstance(first.get(IDS), list):
        return False
    return is_asked or not any(isinstance(value, str) for value in first.values())


def read(path: Path, context: ReadContext) -> Iterator[NDArray[np.int64]]:
    """The rows end to end, in chunks, without the padding that an attention mask marks."""
    rows, done = _rows(path, context, (IDS, _MASK)), 0
    while some := list(islice(rows, _BATCH_ROWS)):
        yield np.concatenate([_ids(row, path, number) for number, row in enumerate(some, done + 1)])
        done += len(some)


def _ids(row: Any, path: Path, number: int) -> NDArray[np.int64]:
    try:
        ids = np.asarray(row[IDS])
        if ids.ndim == 1 and (ids.dtype.kind in "iu" or not len(ids)):
            kept = ids if row.get(_MASK) is None else ids[np.asarray(row[_MASK], np.bool_)]
            return kept.astype(np.int64)
    except (KeyError, IndexError, TypeError, ValueError):
        pass
    raise DataError(f"{path}, row {number}: {IDS} should be a list of integers, as long as any {_MASK}.")


def _rows(path: Path, context: ReadContext, names: tuple[str, ...] | None) -> Iterator[Any]:
    suffix = formats.suffix(path)
    if suffix in _LINES:
        yield from (record for _, record in json_records.numbered(context.open(path), json.JSONDecoder()))
    elif suffix in (".parquet", ".arrow"):
        for batch in arrow.batches(path, lambda held: [name for name in held if not names or name in names]):
            # A look at the columns needs only one row.
            yield from (batch if names else batch[:1]).to_pylist()
