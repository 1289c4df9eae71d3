"""Walk a JSON file of any size. Only its outer brackets are read here; the `json` module reads each value.

`json.load` would need four times the file's size in memory, and ijson refuses the NaN that Python writes.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from normlab.data.source import MAX_RECORD, too_large
from normlab.errors import DataError

MAX_NESTING = 200
# A number keeps its spelling, as it does in a CSV file. NaN is how pandas writes a missing value.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
# An error this close to the end of what has been read may be only a value cut in two.
_LONGEST_ATOM = 16


def too_deep(where: str) -> DataError:
    return DataError(f"{where}: the JSON is nested more than {MAX_NESTING} levels deep, which is the limit.")


def is_too_deep(value: Any, text: str, start: int, stop: int) -> bool:
    """`value` was read from this part of `text`."""
    if text.count("[", start, stop) + text.count("{", start, stop) <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        groups = (
            item.values() if isinstance(item, dict) else item for item in level if not isinstance(item, str)
        )
        level = [item for group in groups for item in group if isinstance(item, list | dict)]
    return bool(level)


class Scanner:
    def __init__(self, path: Path, blocks: Iterator[str]) -> None:
        self._path, self._blocks = path, blocks
        self._text, self._index, self._dropped = "", 0, 0
        self._line, self._counted = 1, 0

    @property
    def offset(self) -> int:
        return self._dropped + self._index

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._index)
        self._counted = self._index
        return self._line

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the file's end."""
        while True:
            space = _SPACE.match(self._text, self._index)
            assert space
            self._index = space.end()
            if self._index < len(self._text) or not self._read_more():
                return self._text[self._index : self._index + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, stop = DECODER.raw_decode(self._text, self._index)
            except RecursionError:
                raise too_deep(self._where()) from None
            except json.JSONDecodeError as error:
                cut_short = (
                    error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_ATOM
                )
                if cut_short and self._read_more():
                    continue
                self._index = error.pos
                raise self._invalid(error.msg, cut_short) from None
            if stop - self._index > MAX_RECORD:
                raise too_large(self._where())
            if len(self._text) - stop < _LONGEST_ATOM and self._read_more():
                continue
            if is_too_deep(value, self._text, self._index, stop):
                raise too_deep(self._where())
            self._index = stop
            return value

    def members(self) -> Iterator[str]:
        """Stops before each value of the list or object ahead, which the caller must read. Yields its key."""
        closer = "}" if self._take("[{") == "{" else "]"
        while self.peek() != closer:
            key = ""
            if closer == "}":
                if self.peek() != '"':
                    raise self._invalid("Expecting a key in double quotes", not self.peek())
                key = self.value()
                self._take(":")
            self.peek()
            yield key
            if self._take("," + closer) == closer:
                return
        self._take(closer)

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"Expecting {' or '.join(map(repr, expected))}", not found)
        self._index += 1
        return found

    def _read_more(self) -> bool:
        """Doubles what is pending, so that a long value is parsed only a few times."""
        pending = len(self._text) - self._index
        if pending > MAX_RECORD + _LONGEST_ATOM:
            raise too_large(self._where())
        more, size = [], 0
        for block in self._blocks:
            more.append(block)
            size += len(block)
            if size > min(pending, MAX_RECORD - pending):
                break
        if size:
            self._line, self._dropped = self.line, self.offset
            self._text, self._index, self._counted = "".join([self._text[self._index :], *more]), 0, 0
        return size > 0

    def _where(self) -> str:
        return f"{self._path}, line {self.line}"

    def _invalid(self, message: str, at_end: bool) -> DataError:
        return invalid(self._where(), message, at_end)


def invalid(where: str, message: str, at_end: bool) -> DataError:
    hint = " The file looks truncated." if at_end else ""
    return DataError(f"{where}: not valid JSON ({message.removesuffix(' starting at')}).{hint}")
