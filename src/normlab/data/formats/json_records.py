"""JSON and JSON Lines: records that are objects with a text field, or plain strings."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from normlab.data.formats import columns
from normlab.data.source import ReadContext
from normlab.errors import DataError
from normlab.reading.text import MAX_RECORD, TextFile, too_large

_MAX_NESTING, _MAX_KEYS = 200, 5
# A number keeps its spelling, as it does in a CSV file. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
# ijson refuses the NaN that Python writes. Only the quote that closes a key matches, so no text is changed.
_NOT_FINITE = re.compile(r'":(?<=[^\s,:\[{\\]":) ?(?:NaN|-?Infinity)')
_STRING_END = re.compile(r'("(?<!\\")\s*[,}\]])')
# The compiled parser refuses half an emoji, which texts that were cut to a length often end on.
_PARSER = ijson.get_backend("python")

_Keys = list[str | None]
"""The way to a value. None stands for an item of a list."""


def read_lines(path: Path, context: ReadContext) -> Iterator[str]:
    file = context.open(path)
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    if first == "{" or first.startswith("["):
        # Ordinary or indented JSON under the wrong name.
        return read_json(path, context)
    return columns.texts(str(path), "line", numbered(file), context)


def numbered(file: TextFile, decoder: json.JSONDecoder = _DECODER) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        try:
            if text := line.strip():
                yield number, decoder.decode(text)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply").removesuffix(" starting at")
            raise _invalid(f"{file.path}, line {number}", cause, not line.endswith("\n")) from None


def read_json(path: Path, context: ReadContext) -> Iterator[str]:
    """A list of records, an object that wraps such a list, or records one after another."""
    file = context.open(path)
    if not any(map(str.strip, file.blocks())):
        return iter(())
    wrapper = _wrapper(file, columns.wanted(context))
    if wrapper and columns.fold(wrapper[-1]) == columns.wanted(context):
        columns.note_column(".".join(wrapper), context)
    elif wrapper:
        context.read_as[f"records under {'.'.join(wrapper)[:60]!r}"] = None
    return columns.texts(str(path), "record", enumerate(_records(file, wrapper), 1), context)


def _wrapper(file: TextFile, column: str) -> list[str]:
    """The keys in the file's only object to a whole column, as pandas writes it, or else to the longest list."""
    sizes: Counter[tuple[bool, tuple[str, ...]]] = Counter()
    total, records = 0, set()
    for keys, event, value in _events(file):
        if not keys and event != "end_map" and (total or event != "start_map"):
            return []
        total += (size := len(str(value)))
        way: tuple[str, ...] = ()
        for key in keys[:_MAX_KEYS]:
            if key is None:
                break
            way = (*way, key)
            if columns.fold(key) == column:
                break
        is_named = bool(way) and columns.fold(way[-1]) == column
        if len(keys) > len(way) and (is_named or keys[len(way)] is None):
            sizes[is_named, way] += size
        elif is_named and event in ("string", "number", "null"):
            # An object with a text of its own is a record, whatever lists it holds.
            records.add(way[:-1])
    fitting = [
        (is_named, size, way)
        for (is_named, way), size in sizes.items()
        if (is_named or 3 * size > total) and records.isdisjoint(way[:end] for end in range(len(way)))
    ]
    return list(max(fitting)[2]) if fitting else []


def _records(file: TextFile, wrapper: list[str]) -> Iterator[Any]:
    builder, depth = None, 0
    for keys, event, value in _events(file):
        if builder is None:
            is_member = len(keys) == len(wrapper) + 1 and keys[:-1] == wrapper
            is_alone = not wrapper and not keys and not event.endswith("_array")
            if event == "map_key" or not (is_member or is_alone):
                continue
            builder, depth = ijson.ObjectBuilder(), len(keys)
        builder.event(event, str(value) if event == "number" else value)
        if len(keys) == depth and not event.startswith("start"):
            yield builder.value
            builder = None


def _events(file: TextFile) -> Iterator[tuple[_Keys, str, Any]]:
    """ijson's events, each with the way to its value. ijson's own prefixes take memory in the square of the depth."""
    keys: _Keys = []
    waiting, at_end = 0, False
    faults: list[DataError] = []

    def pieces() -> Iterator[bytes]:
        nonlocal waiting, at_end
        rest = ""
        try:
            for block in file.blocks():
                if (waiting := waiting + len(block)) > MAX_RECORD:
                    raise too_large(str(file.path))
                # A cut after a comma or a brace never parts a NaN from its key.
                text = rest + block
                if cut := max(text.rfind(","), text.rfind("}")) + 1:
                    piece = _NOT_FINITE.sub('":null', text[:cut])
                    # The parser lets go of its text only when a piece ends outside a string.
                    yield from (part.encode() for part in _STRING_END.split(piece, 1) if part)
                rest = text[cut:]
        except DataError as fault:
            # Raised through the parser, it would leave that to print a traceback when it is collected.
            faults.append(fault)
            rest = "?"
        if rest:
            yield rest.encode()
        at_end = True

    try:
        for event, value in _PARSER.basic_parse(ijson.from_iter(pieces()), multiple_values=True):
            if event == "map_key":
                keys[-1] = value
            elif event.startswith("end"):
                keys.pop()
            yield keys, event, value
            if event.startswith("start"):
                keys.append(None)
            if len(keys) > _MAX_NESTING:
                raise ValueError(f"nested more than {_MAX_NESTING} levels deep")
            waiting = 0
    except (ijson.JSONError, ValueError) as error:
        raise (faults or [_invalid(str(file.path), str(error)[:200], at_end)])[0] from None


def _invalid(where: str, cause: str, at_end: bool) -> DataError:
    return DataError(f"{where}: not valid JSON ({cause}).{' The file looks truncated.' * at_end}")
