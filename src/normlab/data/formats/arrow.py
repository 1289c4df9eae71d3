"""Parquet, and the Arrow files that `save_to_disk` writes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from normlab.data.formats import columns
from normlab.data.source import ReadContext
from normlab.errors import DataError

_BATCH_ROWS = 128
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path, context: ReadContext) -> Iterator[str]:
    import pyarrow.parquet

    with _opened(path, "Parquet") as file:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        names = _candidates(table.schema_arrow, context)
        yield from _texts(path, table.iter_batches(_BATCH_ROWS, columns=names, use_threads=False), context)


def read_arrow(path: Path, context: ReadContext) -> Iterator[str]:
    import pyarrow.ipc

    with _opened(path, "Arrow") as file:
        stream = pyarrow.ipc.open_stream(file)
        names = _candidates(stream.schema, context)
        yield from _texts(path, (batch.select(names) for batch in stream), context)


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    import pyarrow

    try:
        with path.open("rb") as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{path} is truncated, damaged or not {kind}: {str(error).strip()}") from None


def _candidates(schema: Any, context: ReadContext) -> list[str]:
    """Other columns are left unread once the text's is known: they may hold images."""
    return [name for name in schema.names if columns.fold(name) == columns.wanted(context)] or schema.names


def _texts(path: Path, batches: Iterable[Any], context: ReadContext) -> Iterator[str]:
    records = chain.from_iterable(batch.to_pylist() for batch in batches)
    return columns.texts(str(path), "row", enumerate(records, 1), context)
