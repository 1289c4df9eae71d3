"""JSON and JSON Lines: records that are objects with a text field, or plain strings."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from normlab.data.formats import columns
from normlab.data.formats.decode import blocks, lines
from normlab.data.formats.json_scanner import DECODER, Scanner, invalid, is_too_deep, too_deep
from normlab.data.source import ReadContext

_Records = Iterator[tuple[int, Any]]
_MAX_WRAPPERS = 4


def read_lines(path: Path, context: ReadContext) -> Iterator[str]:
    first = next((line.strip() for line in lines(path, context) if line.strip()), "")
    if first == "{" or first.startswith("["):
        # Ordinary or indented JSON under the wrong name.
        return read_json(path, context)
    return columns.texts(str(path), "line", _lines(path, context), context)


def _lines(path: Path, context: ReadContext) -> _Records:
    for number, line in enumerate(lines(path, context), 1):
        if text := line.strip().lstrip("\ufeff"):
            try:
                record = DECODER.decode(text)
            except json.JSONDecodeError as error:
                raise invalid(f"{path}, line {number}", error.msg, not line.endswith("\n")) from None
            except RecursionError:
                raise too_deep(f"{path}, line {number}") from None
            if is_too_deep(record, text, 0, len(text)):
                raise too_deep(f"{path}, line {number}")
            yield number, record


def read_json(path: Path, context: ReadContext) -> Iterator[str]:
    """A list of records, an object that wraps such a list, or records one after another."""
    scanner = Scanner(path, blocks(path, context))
    keys: tuple[str, ...] = ()
    if scanner.peek() == "{":
        found = _survey(scanner, columns.wanted(context), _MAX_WRAPPERS)
        if found.keys and not scanner.peek():
            keys = found.keys
            if found.named:
                columns.note_column(".".join(keys), context)
            else:
                context.read_as[f"records under {'.'.join(keys)[:60]!r}"] = None
        scanner = Scanner(path, blocks(path, context))
    return columns.texts(str(path), "line", _under(scanner, keys) if keys else _values(scanner), context)


class _Found(NamedTuple):
    """Where an object keeps its records. Of two, the greater one is taken."""

    named: bool = False
    size: int = 0
    keys: tuple[str, ...] = ()


def _survey(scanner: Scanner, column: str, levels: int) -> _Found:
    """Read past an object. Finds a whole column by its name, as pandas writes it, or the longest list."""
    best, is_record, start = _Found(), False, scanner.offset
    for key in scanner.members():
        named, opener, before = columns.fold(key) == column, scanner.peek(), scanner.offset
        if opener == "[" or (opener == "{" and named):
            _skip(scanner)
            best = max(best, _Found(named, scanner.offset - before, (key,)))
        elif opener == "{" and levels:
            inner = _survey(scanner, column, levels - 1)
            best = max(best, inner._replace(keys=(key, *inner.keys)) if inner.keys else inner)
        else:
            scanner.value()
            is_record |= named
    return best if not is_record and (best.named or 3 * best.size > scanner.offset - start) else _Found()


def _skip(scanner: Scanner) -> None:
    """Member by member, since a list may be larger than one record can be."""
    for _ in scanner.members() if scanner.peek() in ("[", "{") else [""]:
        scanner.value()


def _under(scanner: Scanner, keys: tuple[str, ...]) -> _Records:
    for key in scanner.members():
        if not keys:
            yield scanner.line, scanner.value()
        elif key == keys[0] and scanner.peek() in ("[", "{"):
            yield from _under(scanner, keys[1:])
        else:
            _skip(scanner)


def _values(scanner: Scanner) -> _Records:
    while opener := scanner.peek():
        if opener == "[":
            yield from _under(scanner, ())
        else:
            yield scanner.line, scanner.value()
