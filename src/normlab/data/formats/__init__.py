"""One reader per kind of file. Each yields documents, and needs memory for one record at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

from normlab.data.formats import arrow, delimited, json_records, plain_text
from normlab.data.source import ReadContext

Reader = Callable[[Path, ReadContext], Iterator[str]]

READERS: dict[str, Reader] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".rst", ".raw", ".tokens"], plain_text.read),
    **dict.fromkeys([".csv", ".tsv"], delimited.read),
    ".json": json_records.read_json,
    **dict.fromkeys([".jsonl", ".ndjson"], json_records.read_lines),
    **dict.fromkeys([".parquet", ".arrow"], arrow.read),
}


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def reader(path: Path) -> Reader:
    return READERS.get(suffix(path), plain_text.read)
