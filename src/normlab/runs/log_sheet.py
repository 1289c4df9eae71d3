"""A log of any format as one sparse table: its records are rows, in the order in which they were written."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from normlab.runs import log_columns

Rows = NDArray[np.int64]
Floats = NDArray[np.float64]

_BATCH_CELLS = 1 << 17
# "nan" is not among these: it is a loss that diverged, and they are values that were not logged.
_NOT_LOGGED = {"", "na", "n/a", "#n/a", "<na>", "none", "null", "no log", "-", "--"}
# As in "tensor(2.5, device=...)" and "[0.001]".
_WRAPPED = re.compile(r"(?:[\w.]+\(|\[)+\s*([^\s,)\]]+)\]*(?:, [a-z].*)?[)\]]")
_NOT_FINITE = {"-nan(ind)": "nan", "nan(ind)": "nan", "#num!": "nan", "∞": "inf", "-∞": "-inf"}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.' \xa0\u202f]\d{3})+")


class SheetColumn(NamedTuple):
    rows: Rows
    values: NDArray[Any]

    def where(self, kept: NDArray[np.bool_]) -> "SheetColumn":
        return SheetColumn(self.rows[kept], self.values[kept])

    def at(self, rows: Rows) -> Floats:
        """Its values in these rows; NaN where it has none."""
        if not len(self.rows):
            return np.full(len(rows), np.nan)
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.values[places], np.nan)


EMPTY = SheetColumn(np.empty(0, np.int64), np.empty(0))


@dataclass(frozen=True)
class Sheet:
    numbers: dict[str, SheetColumn]
    """Every column, even one without a number."""
    texts: dict[str, SheetColumn] = field(default_factory=dict)
    """The cells that are no numbers."""
    notes: list[str] = field(default_factory=list)
    planned_steps: int | None = None
    name: str | None = None
    is_printed: bool = False
    """Other output lies between its records, and may look like one."""
    shares_its_steps: bool = False
    """Its step column also serves other runs, or curves over samples or tokens."""
    prefix: str = ""
    """What the file puts before the names of this run's own columns."""

    def only(self, rows: Rows, **changes: Any) -> "Sheet":
        numbers, texts = (
            {name: column.where(np.isin(column.rows, rows)) for name, column in columns.items()}
            for columns in (self.numbers, self.texts)
        )
        return replace(self, numbers=numbers, texts=texts, **changes)


class SheetBuilder:
    """Rows with the same names are turned into numbers together, which keeps a long log fast and small."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.skipped: Counter[str] = Counter()
        """Records that could not be read, by what they were."""
        self.count, self._cells = 0, 0
        self._waiting: defaultdict[tuple[str, ...], tuple[list[int], list[Sequence[Any]]]]
        self._waiting = defaultdict(lambda: ([], []))
        self._numbers: dict[str, list[SheetColumn]] = {name: [] for name in names}
        self._texts: dict[str, list[SheetColumn]] = {}

    def add(self, names: tuple[str, ...], cells: Sequence[Any]) -> None:
        rows, records = self._waiting[names]
        rows.append(self.count)
        records.append(cells)
        self.count += 1
        self._cells += len(names)
        if self._cells > _BATCH_CELLS:
            self._convert()

    def add_record(self, record: dict[str, Any]) -> None:
        if dict in map(type, record.values()):
            record = _flat(record)
        self.add(tuple(record), tuple(record.values()))

    def sheet(self, **known: Any) -> Sheet:
        self._convert()
        numbers, texts = (
            {name: joined(parts.pop(name)) for name in list(parts)} for parts in (self._numbers, self._texts)
        )
        notes = [left_out(count, why) for why, count in self.skipped.items()]
        return Sheet(numbers, texts, notes, **known)

    def _convert(self) -> None:
        for names, (numbered, records) in self._waiting.items():
            rows = np.array(numbered, np.int64)
            for name, cells in zip(names, zip(*records, strict=True), strict=True):
                numbers, texts = _parsed(name, rows, cells)
                self._numbers.setdefault(name, []).append(numbers)
                if len(texts.rows):
                    self._texts.setdefault(name, []).append(texts)
        self._waiting.clear()
        self._cells = 0


def left_out(count: int, why: str) -> str:
    """Every record that is in no run is counted in a sentence of this form."""
    return f"Left out {count:,} record{'s' * (count != 1)}: {why}."


def joined(parts: Sequence[SheetColumn]) -> SheetColumn:
    rows, values = map(np.concatenate, zip(*parts or [EMPTY], strict=True))
    order = np.argsort(rows, kind="stable")
    return SheetColumn(rows[order], values[order])


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        inner = _flat(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{key}/{name}" if name else key: item for name, item in inner.items()}
    return flat


def _parsed(name: str, rows: Rows, cells: Sequence[Any]) -> tuple[SheetColumn, SheetColumn]:
    """The numbers and the texts among a column's cells."""
    # Among whole numbers, 1.000 and 1,000 are a thousand.
    is_grouped = log_columns.is_step(name) and _has_thousands(cells)
    if not is_grouped:
        try:
            return SheetColumn(rows, np.fromiter(map(float, cells), np.float64, len(cells))), EMPTY
        except (TypeError, ValueError, OverflowError):
            pass
    known: dict[str, float | str | None] = {}
    for cell in map(str, cells):
        if cell not in known:
            known[cell] = _value(cell, is_grouped)
    values = [known[cell] for cell in map(str, cells)]
    numbers, texts = ([i for i, value in enumerate(values) if type(value) is kind] for kind in (float, str))
    return (
        SheetColumn(rows[numbers], np.array([values[i] for i in numbers], np.float64)),
        SheetColumn(rows[texts], np.array([values[i] for i in texts], object)),
    )


def _has_thousands(cells: Sequence[Any]) -> bool:
    try:
        marked = [cell for cell in cells if not cell.isdigit() and cell]
    except AttributeError:
        return False
    grouped = list(filter(_GROUPED.fullmatch, marked))
    # A format with three decimals writes every step as 5.000, and a last row may be cut anywhere.
    are_decimals = len(marked) == len(cells) and all(cell.endswith(".000") for cell in grouped[:-1])
    return bool(grouped) and len(grouped) >= len(marked) - 1 and not (are_decimals and "." in grouped[0])


def _value(cell: str, is_grouped: bool = False) -> float | str | None:
    text = cell.strip().lower().replace("\u2212", "-")
    if text in _NOT_LOGGED:
        return None
    if is_grouped and _GROUPED.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    if text not in _NOT_FINITE and (wrapped := _WRAPPED.fullmatch(text[:200])):
        text = wrapped[1]
    if "," in text:
        # Of a comma and a point, the later one marks the decimals.
        text = (
            text.replace(",", "")
            if text.rfind(".") > text.rfind(",")
            else text.replace(".", "").replace(",", ".")
        )
    try:
        return float(_NOT_FINITE.get(text, text))
    except ValueError:
        return cell.strip()


def is_number(cell: str) -> bool:
    return isinstance(_value(cell), float)
