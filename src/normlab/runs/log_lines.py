"""What a script printed: lines of names and numbers, or of JSON, among any other output."""

import json
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from normlab.runs import log_columns
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.log_sheet import EMPTY, Rows, Sheet, SheetBuilder, SheetColumn, joined

_LONGEST_LINE, _LONGEST_NAME = 100_000, 300
_MOST_NAMES, _MOST_SETTINGS, _CACHE_CHARACTERS = 100, 30, 10**7
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# A hash would give each line a form of its own.
_HASH = re.compile(r"(?<![\w.])(?=[\de]*[a-df])[\da-f]{8,}\b")
# Digits in a word, as in top5, belong to the word.
_DIGITS = re.compile(r"(\d(?<!\w\d)\d*(?:[.,]\d+)*(?:\.?[eE][-+]?\d+)?)")
# The patterns below read a line's form, in which NUL stands for each number.
_VALUE = re.compile(
    r"((?<![\w\0])[-+]?\.?)?\0|(?<![\w/])([-+]?(?:nan|inf(?:inity)?))(?![\w/])", re.IGNORECASE
)
_BEFORE_A_VALUE = re.compile(r"""(?:[\s:='"\[(#]|\b(?:is|tensor|array|np\.float\d*)\b)*$""")
_NAME = re.compile(r"(?:[^\W\d][\w./@-]* ){0,2}[^\W\d][\w./@-]*$")
_UNIT = re.compile(r"[\w%/.]*")
_OUT_OF = re.compile(r"\s*(?:/|of)\s*\0")
_PROGRESS_BAR = re.compile(r"\0/\0 \[")
_SPLIT = re.compile(rf"(?<![\w./-])({'|'.join(log_columns.SPLITS)})(?![\w./-])", re.IGNORECASE)
_HINT = re.compile("loss|nll|step|iter|epoch|rate|norm|rew|return|(?<![a-z])(trl|tel|lr|kl)(?![a-z])")
_RUN = re.compile(r"""\b(?:run|run_name|run_id|experiment)['"]?\s*[=:]\s*['"]?([^\s,|'"}]+)""")


class _Form(NamedTuple):
    """How to read all the lines that differ only in their numbers."""

    names: tuple[str, ...]
    edges: list[tuple[int, int]]
    """The start and end of each value, and then of the 100 in "step 5/100": a place, and the numbers before it."""
    names_a_run: bool

    def layout(self, numbers: list[str]) -> "_Layout":
        shifts = [0, *accumulate(len(number) - 1 for number in numbers)]
        edges = [place + shifts[before] for place, before in self.edges]
        return self, itemgetter(*map(slice, edges[::2], edges[1::2]))


_Layout = tuple[_Form, Callable[[str], tuple[str, ...]]]
"""A form, with what cuts the values out of the lines whose numbers have certain lengths."""


def read_lines(lines: Iterable[str], choice: ColumnChoice) -> Sheet:
    builder = SheetBuilder()
    forms: dict[str, _Form | None] = {}
    layouts: dict[bytes, _Layout] = {}
    spellings: dict[str, str] = {}
    total = ""
    for line in lines:
        if "\x1b" in line:
            line = _COLOURS.sub("", line)
        if line.lstrip().startswith('{"'):
            try:
                builder.add_record(json.loads(line))
                continue
            except (ValueError, RecursionError):
                if not line.rstrip().endswith("}") or line.count('{"') > 1:
                    builder.skipped["half-written JSON"] += 1
                    continue
        if len(line) > _LONGEST_LINE:
            builder.skipped[f"a line of over {_LONGEST_LINE:,} characters"] += 1
            continue
        # Most lines are laid out like an earlier one, and finding that out is far quicker than finding their numbers.
        if not (layout := layouts.get(key := line.encode().translate(_ZEROS))):
            parts = _DIGITS.split(_HASH.sub(lambda found: "x" * len(found[0]), line))
            text = "\0".join(parts[::2])
            if text not in forms:
                if not line.endswith("\n") and f"{text}\n" not in forms and _starts_a_record(text, forms):
                    builder.skipped["the last line is half-written"] += 1
                    break
                if len(forms) * len(text) > _CACHE_CHARACTERS:
                    forms.clear()
                forms[text] = (
                    _form(text, choice, spellings) if _may_be_of_use(text, choice, spellings) else None
                )
            if not (form := forms[text]):
                continue
            layout = form.layout(parts[1::2])
            if len(layouts) * len(key) < _CACHE_CHARACTERS / 10 and not any(
                map(str.isdigit, "".join(form.names))
            ):
                layouts[key] = layout
        form, cut = layout
        *cells, planned = cut(line)
        builder.add(form.names, cells + _RUN.findall(line)[:1] if form.names_a_run else cells)
        total = planned or total
    sheet = builder.sheet(planned_steps=int(total[:18]) if total.isdecimal() else None, is_printed=True)
    _tidy(sheet, choice)
    # For the message that lists what a user may choose from.
    sheet.numbers.update({name: EMPTY for name in spellings.values() if name not in sheet.numbers})
    return sheet


def _spread(counter: SheetColumn, rows: Rows, first_loss: int) -> SheetColumn:
    """A counter on a line of its own, as in "Epoch 3/10", holds for the lines below it, or else for those above."""
    if len(counter.rows) < 2:
        return EMPTY
    is_above = counter.rows[0] < first_loss
    places = (
        np.searchsorted(counter.rows, rows, "right") - 1 if is_above else np.searchsorted(counter.rows, rows)
    )
    kept = (places >= 0) & (places < len(counter.rows)) & (is_above | (rows >= first_loss))
    return SheetColumn(rows[kept], counter.values[places[kept]])


def _tidy(sheet: Sheet, choice: ColumnChoice) -> None:
    """Joins the lines of a record, and drops the settings and source code above the first record."""
    columns = sheet.numbers
    counters = [name for name in columns if log_columns.is_counter(name) or name == choice.step]
    named_loss = [name for name in columns if log_columns.is_a_loss(name) or name == choice.loss]

    def rows_of(names: Iterable[str]) -> Rows:
        return np.unique(joined([columns[name] for name in names]).rows)

    counted, losses = rows_of(counters), rows_of(named_loss)
    if len(counted) and not np.isin(losses, counted).any():
        # Source code starts its sums at 0.
        measured = joined([columns[name].where(columns[name].values != 0) for name in named_loss]).rows
        rows = rows_of(columns)
        first = int(measured.min(initial=rows[-1]))
        columns.update({name: _spread(columns[name], rows, first) for name in counters})
        counted = rows_of(counters)
    records = np.intersect1d(counted, losses)
    # One summary at the end does not make settings of all that came before it.
    if len(records) < 2 or np.count_nonzero(losses < records[0]) > _MOST_SETTINGS:
        return
    for name, column in columns.items():
        is_early = column.rows < records[0]
        if is_early.all():
            columns[name] = EMPTY
        elif np.isin(column.rows[~is_early], counted).all():
            columns[name] = column.where(np.isin(column.rows, counted))
        else:
            # llm.c prints each validation loss on a line of its own, and the first before any step.
            columns[name] = column.where(~is_early | (column.values != 0))


def _starts_a_record(text: str, forms: dict[str, _Form | None]) -> bool:
    """Whether a line stops inside a record of a known form, and not just short of its line end."""
    start = text.rstrip("eE+-. ")
    return any(
        form and whole.startswith(start) and whole.rstrip() != text.rstrip() for whole, form in forms.items()
    )


def _may_be_of_use(text: str, choice: ColumnChoice, spellings: dict[str, str]) -> bool:
    """Spares a close look at each line of sampled text, of which no two are alike."""
    return (
        len(spellings) < _MOST_NAMES
        or any(name in text for name in choice.columns)
        or bool(_HINT.search(text.lower()))
    )


def _form(text: str, choice: ColumnChoice, spellings: dict[str, str]) -> _Form | None:
    """Each number is named by the words before it. None for a line that names nothing of use.

    `spellings` collects the first spelling of each name, so that letter case parts no column.
    """
    spans: dict[str, tuple[int, int]] = {}
    end, split, total = 0, "", None
    for value in _VALUE.finditer(text):
        name, step, own_split = _naming(text[end : value.start()][-_LONGEST_NAME:], not end, text[0] == "|")
        end, split = value.end(), own_split or split
        if step and name not in choice.columns:
            name = step
            if total is None and log_columns.is_step(step) and (out_of := _OUT_OF.match(text, end)):
                total = out_of.end() - 1, out_of.end()
        elif split and log_columns.loss_columns([name]) and not _SPLIT.search(name.replace("_", " ")):
            name = f"{split.lower()} {name}"
        elif not name and _PROGRESS_BAR.match(text, end - 1) and "{" not in text:
            name = log_columns.PROGRESS_BAR
        is_of_use = name in choice.columns or log_columns.has_a_role(name)
        if name and name not in choice.columns and (is_of_use or len(spellings) < _MOST_NAMES):
            name = spellings.setdefault(name.lower(), name)
        if is_of_use:
            spans.setdefault(name, value.span())
    if spans.keys() <= {log_columns.PROGRESS_BAR}:
        return None
    edges = [
        (place, text.count("\0", 0, place)) for span in (*spans.values(), total or (0, 0)) for place in span
    ]
    names_a_run = "run" not in spans and bool(_RUN.search(text))
    return _Form((*spans, *["run"] * names_a_run), edges, names_a_run)


@lru_cache(4096)
def _naming(before: str, is_first: bool, is_boxed: bool) -> tuple[str, str | None, str]:
    """From the text before a value: its name, the counter that it is, and a word such as "valid" that it follows."""
    if not is_first:
        before = _UNIT.sub("", before, 1)
    elif is_boxed:
        # Some loggers draw a table with a line for each name: "| loss | 0.3 |".
        before = before.rstrip("| ")
    name = found[0] if (found := _NAME.search(_BEFORE_A_VALUE.sub("", before[-80:], 1))) else ""
    step = log_columns.printed_counter(name)
    # In "valid | epoch 3 | loss 2.1" the first word holds for the line, and in "val acc 0.9, loss 2.1" it does not.
    outside = before if step or not name or _SPLIT.fullmatch(name) else before.rpartition(name)[0]
    return name, step, next(reversed(_SPLIT.findall(outside)), "")
