"""The text column of a CSV or TSV file."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from normlab.data.formats import columns
from normlab.data.source import ReadContext
from normlab.errors import DataError
from normlab.reading.table import NO_SEPARATOR, SEPARATORS, DelimitedTable, Row, find_table, is_blank


def read(path: Path, context: ReadContext) -> Iterator[str]:
    table = find_table(context.open(path), partial(_names_the_text, context), SEPARATORS + NO_SEPARATOR)
    if table is None:
        return
    header, column = table.header, context.column or ""
    has_header = table.is_named or not (column.isdecimal() and 1 <= int(column[:9]) <= len(header))
    if has_header:
        samples = [[row[place] for row in table.sample if place < len(row)] for place in range(len(header))]
        place = columns.choose(str(path), header, samples, context)
        if not table.is_named:
            _check_header(table, place)
    else:
        place = int(column) - 1
        table = replace(table, skipped_lines=table.skipped_lines - 1 - "".join(header).count("\n"))
        columns.note_column(column, context)
    width = max(place, *(index for index, name in enumerate(header) if name.strip())) + 1
    for line, row, is_ended in table.rows():
        if has_header and row == header:
            continue
        if not is_blank(row[len(header) :]):
            raise DataError(
                f"{path}, line {line}: this row has {len(row)} cells, but the header has {len(header)}. "
                f"A text that holds {table.separator!r} must be in double quotes."
            )
        if len(row) >= width:
            yield row[place]
        elif len(row) == 1 and row[0].startswith("#"):
            context.warnings["Comment lines skipped"] += 1
        elif len(row) > place and is_ended:
            context.warnings["Rows that were read although they have fewer cells than the header"] += 1
            yield row[place]
        else:
            raise DataError(
                f"{path}, line {line}: this row has {len(row)} of the header's {width} cells. "
                "The file is truncated, or the line is no part of the table."
            )


def _names_the_text(context: ReadContext, row: Row, below: list[Row], past_first_full: int) -> bool:
    names = list(map(columns.fold, row))
    if columns.wanted(context) not in names:
        return False
    if (context.column or "").isdecimal():
        # A number is a column's name only in a header: elsewhere it is a label or an id.
        return past_first_full == 0 and not any(map(columns.is_prose, row))
    if context.column or past_first_full <= 0:
        return True
    # Under another header, "text" may be data, such as a message's type.
    return any(columns.is_prose(other[names.index("text")]) for other in below if len(other) == len(row))


def _check_header(table: DelimitedTable, place: int) -> None:
    """A header that was found by its position may be the first row of data, or a title."""
    header, rows = table.header, [row for row in table.sample if row != table.header]
    where = f"{table.file.path}, line {table.skipped_lines}"
    if _is_like(header, rows, place, all) and not header[place].isdecimal():
        raise DataError(
            f"{where}: this looks like a row of data, not like a header. Name the text's column with "
            f"data.column=NAME, or if the file has no header, give its number: data.column={place + 1}."
        )
    if rows and table.is_like_a_title and not _is_like(rows[0], rows[1:], place, any):
        raise DataError(
            f"{where}: cannot tell whether {header[place][:60]!r} is a title or the header. "
            "Name the text's column with data.column=NAME."
        )


def _is_like(row: Row, data: list[Row], place: int, enough: Callable[[list[bool]], bool]) -> bool:
    """Whether a row's text is a sentence, or `enough` other cells are numbers or labels as in the data."""
    others = [(index, cell) for index, cell in enumerate(row) if index != place and cell.strip()]
    recur = [
        any(cell == other[index] or (cell + other[index]).isdecimal() for other in data if index < len(other))
        for index, cell in others
    ]
    return any(map(columns.is_prose, row[place : place + 1])) or (bool(recur) and enough(recur))
