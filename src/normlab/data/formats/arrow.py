"""Parquet, and the Arrow files that `save_to_disk` writes."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from normlab.data.formats import columns
from normlab.data.source import ReadContext
from normlab.errors import DataError

_BATCH_ROWS = 128
_BUFFER_BYTES = 1 << 20


def read(path: Path, context: ReadContext) -> Iterator[str]:
    def candidates(names: list[str]) -> list[str]:
        """Other columns are left unread once the text's is known: they may hold images."""
        return [name for name in names if columns.fold(name) == columns.wanted(context)] or names

    records = chain.from_iterable(batch.to_pylist() for batch in batches(path, candidates))
    return columns.texts(str(path), "row", enumerate(records, 1), context)


def batches(path: Path, choose: Callable[[list[str]], list[str]]) -> Iterator[Any]:
    """Record batches of the chosen columns."""
    import pyarrow.ipc
    import pyarrow.parquet

    kind = "Arrow" if path.suffix.lower() == ".arrow" else "Parquet"
    try:
        with path.open("rb") as file:
            if kind == "Arrow":
                stream = pyarrow.ipc.open_stream(file)
                names = choose(stream.schema.names)
                yield from (batch.select(names) for batch in stream)
            else:
                table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                names = choose(table.schema_arrow.names)
                yield from table.iter_batches(_BATCH_ROWS, columns=names, use_threads=False)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{path} is truncated, damaged or not {kind}: {str(error).strip()}") from None
