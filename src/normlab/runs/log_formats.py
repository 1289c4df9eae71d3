"""A log's file or folder as a sheet. The content decides the format, and the extension does not."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from normlab.errors import DataError
from normlab.reading.table import SEPARATORS, DelimitedTable, OpenQuote, Row, find_table
from normlab.reading.text import TextFile
from normlab.runs import log_columns
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.log_events import EVENT_FILES, is_mlflow_run, read_events, read_mlflow
from normlab.runs.log_lines import read_lines
from normlab.runs.log_sheet import Sheet, SheetBuilder, is_number

_JSON = re.compile(r'\s*(\{\s*"|\[\s*[{\]])')
_JSON_LINES = re.compile(r"\s*\{[^\n]*\n\s*[^\s\"}\]]")
_PRINTED = re.compile(r"[\s:=][-+]?(\d[\d.e+-]*|nan)$", re.IGNORECASE)


def read_sheet(path: Path, choice: ColumnChoice, most_lines: int | None = None) -> Sheet:
    """With `most_lines`, only the start of a long text is read."""
    if is_mlflow_run(path):
        return read_mlflow(path)
    if path.is_dir() or path.match(EVENT_FILES):
        return read_events(path)
    # Processes that print at once cut each other's characters. That harms no number.
    file = TextFile(
        path, errors="replace", advice="A log is text, TensorBoard's events or an MLflow run's folder."
    )
    start = next(file.blocks(), "")
    if _JSON.match(start):
        if _JSON_LINES.match(start):
            return replace(read_lines(islice(file.lines(), most_lines), choice), is_printed=False)
        return _read_json(file)
    table = find_table(file, partial(_is_header, choice), SEPARATORS + " ")
    if table and table.is_named and (table.fit > 0.5 or table.separator != " " or table.header[0] == "#"):
        return _read_table(table, choice, most_lines)
    printed = read_lines(islice(file.lines(), most_lines), choice)
    if any(len(printed.numbers[name].rows) for name in printed.numbers if _is_sought(choice, name)):
        return printed
    # Its names are of use in the message, or it has a row of units under its header.
    is_table = table and table.separator != " " and _has_numbers(table)
    return _read_table(table, choice, most_lines) if table and is_table else printed


def _has_numbers(table: DelimitedTable) -> bool:
    return 2 * sum(any(map(is_number, row)) for row in table.sample) >= len(table.sample)


def _is_sought(choice: ColumnChoice, name: str) -> bool:
    return name in choice.columns or log_columns.is_a_loss(name)


def _is_header(choice: ColumnChoice, row: Row, below: list[Row], past_first_full: int = 0) -> bool:
    """Names with numbers under them. A title has names under it, and so has a printed line's every number."""
    names = [cell.strip() for cell in _without_its_mark(row, below[0] if below else row)]
    known = [i for i, name in enumerate(names) if _is_sought(choice, name) or log_columns.is_counter(name)]
    if not known or any(map(is_number, names)) or any(_PRINTED.search(names[i]) for i in known):
        return False
    # Markdown draws a line under the header.
    rows = [other for other in below[:4] if "".join(other).strip("-:= ")]
    is_printed = any(log_columns.is_counter(cell.strip(" :")) for other in rows[:1] for cell in other)
    if is_printed or (not rows and past_first_full > 0):
        return False
    return all(
        other == row or any(is_number(other[i]) for i in known if i < len(other)) for other in rows[:2]
    )


def _without_its_mark(header: Row, row: Row) -> Row:
    """NumPy's savetxt starts its header with "# "."""
    return header[1:] if header[0] == "#" and len(header) > len(row) else header


def _read_table(table: DelimitedTable, choice: ColumnChoice, most_lines: int | None) -> Sheet:
    header = _without_its_mark(table.header, next(iter(table.sample), table.header))
    names = _distinct(header)
    builder, known, long_rows = SheetBuilder(names), set(filter(None, header)), []
    try:
        for line, row, is_ended in islice(table.rows(), most_lines):
            if not known.isdisjoint(row) and _is_header(choice, row, []) and len(known.intersection(row)) > 1:
                # The header again, as after a restart. It may follow a half-written row, or have new columns.
                if row[0][:1].isdigit():
                    builder.skipped["half-written before a restart"] += 1
                elif row != table.header:
                    names = _distinct(row)
            elif not is_ended and _is_cut(names, row):
                builder.skipped["the last row is half-written"] += 1
            elif len(row) == len(names):
                builder.add(names, row)
            elif any(map(str.strip, row[len(names) :])):
                long_rows.append(line)
            elif len(row) > 1:
                builder.add(names, (row + [""] * len(names))[: len(names)])
            elif not row[0].startswith("#"):
                builder.skipped["a single cell, which is no row of the table"] += 1
    except OpenQuote as fault:
        if any(islice(table.file.lines(), fault.line, None)):
            raise
        builder.skipped["the last row is half-written"] += 1
    if len(long_rows) > builder.count / 10 + (builder.count > 1):
        raise DataError(
            f"{table.file.path}, line {long_rows[0]}: {len(long_rows):,} rows have more cells than the header. "
            "If their commas mark decimals, save the table with semicolons between its cells."
        )
    if long_rows:
        builder.skipped[f"more cells than the header has, first in line {long_rows[0]}"] += len(long_rows)
    return builder.sheet()


def _is_cut(names: tuple[str, ...], row: Row) -> bool:
    if len(row) != len(names):
        return len(row) < len(names)
    values = [cell for name, cell in zip(names, row, strict=True) if not log_columns.is_counter(name)]
    return not row[-1] and not any(map(is_number, values))


def _distinct(header: Row) -> tuple[str, ...]:
    """Two runs in a chart exported from W&B may have one name."""
    names, seen = [], Counter[str]()
    for name in (cell.strip() for cell in header):
        seen[name] += 1
        run, separator, metric = name.rpartition(log_columns.RUN_SEPARATOR)
        again = f"{run} ({seen[name]}){separator}{metric}" if run else f"{name} ({seen[name]})"
        names.append(again if seen[name] > 1 else name)
    return tuple(names)


def _read_json(file: TextFile) -> Sheet:
    """The Trainer's state, a list of records, or an object of lists such as Keras's history."""
    try:
        content = json.loads("".join(file.blocks()))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file.path} is not valid JSON, and may be truncated: {error}.") from None
    planned = content.get("max_steps") if isinstance(content, dict) else None
    builder = SheetBuilder()
    for record in _records(content):
        builder.add_record(record)
    if isinstance(content, dict):
        lengths = {key: len(items) for key, items in content.items() if isinstance(items, list)}
        for key in (key for key in lengths if log_columns.is_a_loss(key) and lengths[key] < builder.count):
            builder.skipped[f"{key!r} is shorter than the other lists, so its steps are unknown"] += lengths[
                key
            ]
    return builder.sheet(planned_steps=planned if isinstance(planned, int) and planned > 0 else None)


def _records(content: Any) -> Iterable[dict[str, Any]]:
    if isinstance(content, list):
        return (record if isinstance(record, dict) else {"value": record} for record in content)
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    if records := [items for items in lists.values() if items and isinstance(items[0], dict)]:
        return _records(max(records, key=len))
    # Only lists as long as the longest can be lined up with it.
    longest = max(map(len, lists.values()), default=0)
    alike = {key: items for key, items in lists.items() if len(items) == longest}
    return [dict(zip(alike, row, strict=True)) for row in zip(*alike.values(), strict=True)] or [content]
