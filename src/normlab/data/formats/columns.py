"""Which column holds the text, for every kind of table."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from normlab.data.source import ReadContext
from normlab.errors import DataError
from normlab.reading.table import SAMPLE_ROWS
from normlab.reading.text import MAX_RECORD, too_large

_SAMPLE_CHARACTERS = 1 << 22
_USUAL_NAMES = ("content", "body", "文本", "内容", "內容", "正文")
_LISTED = 30
_MAX_KEY_DEPTH = 4
# In JSON, pandas writes a column as an object with a key for each row.
_ROW_NUMBER = re.compile(r"\.\d+$")


def fold(name: str) -> str:
    """A column's name without letter case, stray spaces or a byte order mark."""
    return " ".join(name.replace("\ufeff", "").casefold().split())


def wanted(context: ReadContext) -> str:
    return fold(context.column or "text")


def is_prose(value: Any) -> bool:
    """Several words, or as much in a script without spaces: not a label, a number, an id or a date."""
    if not isinstance(value, str):
        return False
    start = value[:200]
    return sum(word[:1].isalpha() for word in start.split()) >= 4 or (
        sum(letter > "\u0e00" and letter.isalpha() for letter in start) >= 6
    )


def choose(where: str, names: Sequence[str], samples: Sequence[Sequence[Any]], context: ReadContext) -> int:
    """The place of the text column among `names`. `samples` has some values of each column."""
    places = range(len(names))
    found = [place for place in places if fold(names[place]) == wanted(context)]
    if len(found) > 1 and context.column:
        found = [place for place in found if names[place] == context.column] or found
    if not found and not context.column:
        found = [place for place in places if 4 * sum(map(is_prose, samples[place])) > len(samples[place])]
        usual = [place for place in found or places if fold(names[place]) in _USUAL_NAMES]
        found = usual or found or ([0] if len(names) == 1 else [])
    if len(found) != 1:
        problem = "cannot tell which column holds the text"
        if context.column:
            problem = f"{'several columns are' if found else 'no column is'} named {context.column!r}"
        if all(_ROW_NUMBER.search(name) for name in names):
            names = list(dict.fromkeys(_ROW_NUMBER.sub("", name) for name in names))
        listed = ", ".join(repr(name.strip()[:60]) for name in names[:_LISTED]) or "none"
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        raise DataError(f"{where}: {problem}. Columns: {listed}{more}. Choose one with data.column=NAME.")
    note_column(names[found[0]], context)
    return found[0]


def note_column(name: str, context: ReadContext) -> None:
    context.used.add("data.column")
    context.read_as[f"column {name.strip()[:60]!r}"] = None


def texts(where: str, unit: str, records: Iterable[tuple[int, Any]], context: ReadContext) -> Iterator[str]:
    """The text of records that are mappings or strings. Each comes with the number of its line or row."""
    records = iter(records)
    first, size = [], 0
    for number, record in islice(records, SAMPLE_ROWS):
        first.append((number, record))
        size += sum(len(value) for _, value in _leaves(record) if isinstance(value, str))
        if size > _SAMPLE_CHARACTERS:
            break
    keys = _text_keys(where, [record for _, record in first], context)
    for number, record in chain(first, records):
        value = record if isinstance(record, str) else _look_up(record, keys)
        if isinstance(value, str):
            if len(value) > MAX_RECORD:
                raise too_large(f"{where}, {unit} {number}")
            yield value
        elif value is None:
            yield ""
        else:
            kind = "an object" if isinstance(value, dict) else f"a value of type {type(value).__name__}"
            raise DataError(f"{where}, {unit} {number}: found {kind} where the text should be.")


def _text_keys(where: str, records: list[Any], context: ReadContext) -> tuple[str, ...]:
    samples: dict[tuple[str, ...], list[Any]] = {}
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {}
    for record in records:
        if isinstance(record, Mapping):
            leaves = dict(_leaves(record))
            for keys, value in leaves.items():
                # Records may spell one key in several ways.
                usual = spellings.setdefault(tuple(map(fold, keys)), keys)
                samples.setdefault(keys if usual in leaves else usual, []).append(value)
    if not samples:
        return ()
    return list(samples)[choose(where, [".".join(keys) for keys in samples], [*samples.values()], context)]


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping) and len(keys) < _MAX_KEY_DEPTH:
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    else:
        yield keys, value


def _look_up(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None if isinstance(value, str) else value
        value = value[key] if key in value else next((value[k] for k in value if fold(k) == fold(key)), None)
    return value
