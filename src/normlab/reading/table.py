"""A table as programs and spreadsheets save it: any separator, a title above the header, blank rows.

Every cell is text, so NA and 007 stay as they are.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from normlab.errors import DataError
from normlab.reading.text import MAX_RECORD, TextFile, too_large

SEPARATORS = ",\t;|"
# In a table of one column, a comma is part of the text. No text holds a NUL.
NO_SEPARATOR = "\0"
SAMPLE_ROWS = 200
_TITLE_ROWS = 50
_HEAD_CHARACTERS = 1 << 18

Row = list[str]
HeaderTest = Callable[[Row, list[Row], int], bool]
"""Whether a row has the names sought, given the rows below it and its distance from the first full row."""


class OpenQuote(DataError):
    """The file ends inside a quoted cell."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class DelimitedTable:
    file: TextFile
    separator: str
    header: Row
    skipped_lines: int
    """Those above the first row of data."""
    sample: list[Row]
    """The first rows under the header."""
    is_named: bool
    """Whether the header was found by its names, and not by its place."""
    is_like_a_title: bool
    """Whether the header stands apart from the rows, or fills few of their columns."""

    @property
    def fit(self) -> float:
        """The share of the rows that are as wide as the header."""
        # Any file fits one column, so that wins only where no separator fits most rows.
        if self.separator == NO_SEPARATOR:
            return 0.8
        return sum(len(row) == len(self.header) for row in self.sample) / max(1, len(self.sample))

    def rows(self) -> Iterator[tuple[int, Row, bool]]:
        """Each row that is not blank, with its line and whether a line end follows it."""
        last_line, size, start = "", 0, self.skipped_lines + 1

        def watched() -> Iterator[str]:
            nonlocal last_line, size
            for last_line in self._body():
                size += len(last_line)
                if size > MAX_RECORD:
                    raise too_large(f"{self.file.path}, line {start}", "Is a quote left open? ")
                yield last_line

        parser = csv.reader(
            watched(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.separator != "\t" or self._is_quoted() else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in parser:
                if not is_blank(row):
                    yield start, row, last_line.endswith("\n")
                size, start = 0, self.skipped_lines + parser.line_num + 1
        except csv.Error as error:
            where = f"{self.file.path}, line {start}"
            if "end of data" in str(error):
                raise OpenQuote(
                    f"{where}: a quote is never closed, so the file may be truncated.", start
                ) from None
            raise DataError(
                f'{where}: text follows a closing quote. Inside a quoted cell, a quote is written as "".'
            ) from None

    def _body(self) -> Iterator[str]:
        return islice(self.file.lines(), self.skipped_lines, None)

    def _is_quoted(self) -> bool:
        """Spreadsheets quote cells of a TSV, most programs do not, and there a cell may begin with a quote."""
        line = next((line for line in self._body() if '"' in line and not _is_whole_row(line)), None)
        if line is None or (not line.endswith("\n") and line.count('"') % 2):
            return True
        return any(row.count("\t") != len(self.header) - 1 and row.strip() for row in self._body())


def find_table(file: TextFile, is_header: HeaderTest, separators: str) -> DelimitedTable | None:
    """The table of the separator that fits best. None for a blank file."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    head, size = [], 0
    for line in file.lines():
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) > 1:
            break
    tables = filter(None, (_table(file, head, separator, is_header) for separator in separators))
    return max(tables, key=lambda table: (table.is_named, table.fit, len(table.header)), default=None)


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, row))


def _table(file: TextFile, head: list[str], separator: str, is_header: HeaderTest) -> DelimitedTable | None:
    parser = csv.reader(head, delimiter=separator, skipinitialspace=True)
    try:
        numbered = list(islice(((parser.line_num, row) for row in parser if not is_blank(row)), SAMPLE_ROWS))
    except csv.Error:
        return None
    lines, rows = [line for line, _ in numbered], [row for _, row in numbered]
    narrowest = 1 if separator == NO_SEPARATOR else 2
    if not (top := [i for i, row in enumerate(rows[:_TITLE_ROWS]) if len(row) >= narrowest]):
        return None
    width = Counter(len(row) for row in rows if len(row) >= narrowest).most_common(1)[0][0]
    # A spreadsheet pads a title with empty cells. A header may lack its first or its last name.
    full = [i for i in top if sum(bool(cell.strip()) for cell in rows[i]) >= max(narrowest, width - 1)]
    if len(rows) > 1 and not rows[0][0].strip() and rows[1][0].isdecimal():
        # pandas leaves the columns of its index without a name.
        full = top
    named = [i for i in top if is_header(rows[i], rows[i + 1 :], i - (full[0] if full else len(rows)))]
    at = (named or full or top)[0]
    # Some programs leave a blank line after every row.
    gaps = [later - earlier for earlier, later in pairwise(lines[at : at + 3])]
    is_like_a_title = len(rows[at]) == 1 or not full or (len(gaps) == 2 and gaps[0] > gaps[1])
    return DelimitedTable(file, separator, rows[at], lines[at], rows[at + 1 :], bool(named), is_like_a_title)


def _is_whole_row(line: str) -> bool:
    try:
        next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error:
        return False
    return True
