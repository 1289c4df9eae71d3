"""Cleaned documents, parked on disk between reading and tokenising so that memory stays flat."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from normlab.data.corpus import Ids

# No UTF-8 text holds this byte.
END_BYTE = b"\xff"
_CHUNK_BYTES = 1 << 20
_NOISE = b" \t\n.,;:!?'\""
# The look-behind keeps a long run of spaces from being scanned once per space.
_LINE_END_SPACE = re.compile(r"(?<![ \t])[ \t]+\n")


def clean(document: str) -> str:
    """Remove what differs between two saves of the same text."""
    if "\r" in document:
        document = document.replace("\r\n", "\n").replace("\r", "\n")
    if not document.isascii():
        document = unicodedata.normalize("NFC", document.replace("\ufeff", ""))
    if "\n" in document and (" \n" in document or "\t\n" in document):
        document = _LINE_END_SPACE.sub("\n", document)
    return document.strip()


def fingerprint(document: bytes) -> int:
    """Equal for copies, also for those that differ in ASCII letter case, spacing or punctuation."""
    core = document.lower().translate(None, _NOISE)
    return len(core) << 32 | zlib.crc32(core)


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        """In bytes, with one for the end of each document."""
        self._chunks: list[tuple[int, int]] = []

    def fill(self, documents: Iterable[str], limit: float) -> Iterator[bytes]:
        """Take documents until `limit` bytes are reached. Yields each chunk that it writes."""
        with self.path.open("wb") as file:
            for chunk in _chunked(documents, limit):
                text = END_BYTE.join(chunk)
                file.write(text)
                file.write(np.array(list(map(fingerprint, chunk)), np.int64).tobytes())
                self._chunks.append((len(text), len(chunk)))
                self.size += len(text) + 1
                yield text

    def __iter__(self) -> Iterator[tuple[list[bytes], Ids]]:
        """Chunks of documents, with their fingerprints."""
        with self.path.open("rb") as file:
            for size, count in self._chunks:
                yield file.read(size).split(END_BYTE), np.frombuffer(file.read(8 * count), np.int64)


def _chunked(documents: Iterable[str], limit: float) -> Iterator[list[bytes]]:
    chunk: list[bytes] = []
    size, flush_at = 0, _CHUNK_BYTES
    for document in documents:
        # JSON can spell half of a surrogate pair, as in a tweet cut short. It becomes "?".
        if encoded := clean(document).encode(errors="replace"):
            chunk.append(encoded)
            size += len(encoded) + 1
            if size >= limit:
                break
            if size >= flush_at:
                yield chunk
                chunk, flush_at = [], size + _CHUNK_BYTES
    if chunk:
        yield chunk
