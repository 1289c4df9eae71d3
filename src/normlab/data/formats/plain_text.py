"""Plain text and Markdown. A document is a paragraph, a line or the file."""

import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path

from normlab.data.source import ReadContext
from normlab.reading.text import MAX_RECORD, too_large

# A longer paragraph or line is cut, so that a text without breaks can still be split.
MAX_PARAGRAPH = 1 << 14
_MAX_LINES_PER_PARAGRAPH = 32
_BREAKS = {"paragraph": re.compile(r"\n[^\S\n]*\n"), "line": re.compile("\n")}


def read(path: Path, context: ReadContext) -> Iterator[str]:
    text = context.open(path).blocks()
    start = next(text, "")
    unit = context.document or _unit(start)
    context.used.add("data.document")
    context.read_as[f"by {unit}"] = None
    if unit == "file":
        yield _whole(path, chain([start], text))
        return
    rest = ""
    for block in chain([start], text):
        *documents, rest = _BREAKS[unit].split(rest + block)
        for document in documents:
            if len(document) > MAX_PARAGRAPH:
                document = yield from _cut_down(document, MAX_PARAGRAPH)
            yield document
        # Enough waits for the next block that the cuts do not depend on where this one ends.
        rest = yield from _cut_down(rest, 2 * MAX_PARAGRAPH)
    rest = yield from _cut_down(rest, MAX_PARAGRAPH)
    yield rest


def _cut_down(text: str, size: int) -> Generator[str, None, str]:
    """Yields pieces from the front, and returns the rest once it is no longer than `size`."""
    while len(text := text.lstrip()) > size:
        piece = next(cut(text, MAX_PARAGRAPH))
        yield piece
        text = text[len(piece) :]
    return text


def cut(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size` characters, cut before a line end or else a space where there is one."""
    start = 0
    while len(text) - start > size:
        gaps = (text.rfind(gap, start + size // 2, start + size) for gap in "\n ")
        stop = next((gap for gap in gaps if gap > start), start + size)
        yield text[start:stop]
        start = stop
    yield text[start:]


def _unit(start: str) -> str:
    """Lines, where blank lines are absent or too rare to mark paragraphs."""
    paragraphs, lines = (sum(bool(part.strip()) for part in gap.split(start)) for gap in _BREAKS.values())
    return "paragraph" if paragraphs > 1 and lines <= _MAX_LINES_PER_PARAGRAPH * paragraphs else "line"


def _whole(path: Path, text: Iterable[str]) -> str:
    parts, size = [], 0
    for block in text:
        parts.append(block)
        size += len(block)
        if size > MAX_RECORD:
            raise too_large(str(path))
    return "".join(parts)
