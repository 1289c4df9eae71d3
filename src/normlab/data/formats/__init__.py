"""One reader per kind of file. Each yields documents, and needs memory for one record at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

from normlab.data.formats import arrow, delimited, json_records, prose
from normlab.data.source import Reading

Reader = Callable[[Path, Reading], Iterator[str]]

READERS: dict[str, Reader] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".rst", ".raw", ".tokens"], prose.read),
    **dict.fromkeys([".csv", ".tsv"], delimited.read),
    ".json": json_records.read_json,
    **dict.fromkeys([".jsonl", ".ndjson"], json_records.read_lines),
    ".parquet": arrow.read_parquet,
    ".arrow": arrow.read_arrow,
}


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def reader(path: Path) -> Reader:
    return READERS.get(suffix(path), prose.read)
