"""A comparison as tables: for the terminal, CSV, Markdown and LaTeX. Users' text stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from normlab.compare import ENDINGS, Comparison, Group, Interval, RateSweep
from normlab.compare.comparison import RATE
from normlab.compare.factors import label, shown
from normlab.judge.formatting import printable

if TYPE_CHECKING:
    from rich.console import Console

_METRICS = {"val_loss": "validation loss", "train_loss": "training loss"}
_LATEX_SIGNS = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # In braces, or a row that starts with one would be read as an argument of the line break before it.
    **{sign: "{" + sign + "}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


@dataclass(frozen=True)
class TextTable:
    """Plain cells, not yet escaped for any format."""

    title: str
    header: list[str]
    rows: list[list[str]]


def comparison_tables(comparison: Comparison) -> list[TextTable]:
    """The groups; then, where there are any, the best rates and the differences."""
    keys, metric = comparison.keys, _METRICS[comparison.metric]
    methods = [key for key in keys if key != RATE]
    tables = [
        TextTable(
            f"Final {metric}: mean over seeds ± 95% interval",
            [*keys, "runs", "outcomes", "loss", "floor"],
            [
                [
                    *_cells(group, keys),
                    str(len(group.runs)),
                    group.outcomes,
                    _loss(group),
                    _fixed(group.floor),
                ]
                for group in comparison.groups
            ],
        ),
        TextTable(
            "Each at its own best rate",
            [*methods, "rates", "best lr", "loss", "LR sensitivity"],
            [_rate_row(sweep, methods) for sweep in comparison.rates],
        ),
        TextTable(
            f"Difference in {metric} from the best comparable group ± 95% interval",
            [*keys, "against", "difference", "seeds", "verdict"],
            [
                [
                    *_cells(one.group, keys),
                    label(
                        one.against.settings,
                        [k for k in keys if one.against.settings[k] != one.group.settings[k]],
                    )
                    or one.against.label,
                    f"{one.delta:+.3f}" if one.delta else "-",
                    f"{one.delta.n} {'paired' if one.paired else 'unpaired'}" if one.delta else "-",
                    one.verdict,
                ]
                for one in comparison.differences
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def remarks(comparison: Comparison) -> list[str]:
    return [
        *(f"Warning: {text}" for text in comparison.warnings),
        *(f"Note: {text}" for text in comparison.notes),
    ]


def print_comparison(comparison: Comparison, console: "Console | None" = None) -> None:
    from rich.console import Console
    from rich.text import Text

    console = console or Console()
    for table in comparison_tables(comparison):
        print_table(table, console)
    for remark in remarks(comparison):
        style = "yellow" if remark.startswith("Warning") else "dim"
        console.print(Text(printable(remark), style), soft_wrap=True)


def print_table(table: TextTable, console: "Console") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in table.header:
        grid.add_column(Text(printable(name)), overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    if not console.is_terminal:
        # A file or a pipe has no edge to fold at.
        grid.width = console.measure(grid, options=console.options.update_width(1 << 16)).maximum
    console.print(Text(printable(table.title), "bold"), soft_wrap=True)
    console.print(grid, crop=False)
    console.print()


def to_markdown(comparison: Comparison) -> str:
    blocks = [f"**{table.title}**\n\n{markdown_table(table)}" for table in comparison_tables(comparison)]
    listed = "\n".join(f"- {_markdown(remark)}" for remark in remarks(comparison))
    return "\n\n".join([*blocks, listed]).rstrip() + "\n"


def markdown_table(table: TextTable) -> str:
    rows = [list(map(_markdown, row)) for row in (table.header, *table.rows)]
    rows.insert(1, ["---"] * len(table.header))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def to_latex(comparison: Comparison) -> str:
    """Tabulars to `\\input`, which need no package. The remarks are comments."""
    blocks = [
        f"% {table.title.replace('±', '+-')}\n{latex_table(table)}" for table in comparison_tables(comparison)
    ]
    comments = "\n".join(f"% {printable(remark)}" for remark in remarks(comparison))
    return "\n\n".join([*blocks, comments]).rstrip() + "\n"


def latex_table(table: TextTable) -> str:
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    begin = r"\begin{tabular}{" + "l" * len(table.header) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def to_csv(comparison: Comparison) -> str:
    """One row per group, with numbers in full. An empty cell is a number that does not exist."""
    differences = {one.group: one for one in comparison.differences}
    sweeps = {group: sweep for sweep in comparison.rates for group in sweep.groups}
    header = [*comparison.keys, "runs", *ENDINGS, comparison.metric, "ci95", "n", "floor_loss"]
    header += ["against", "difference", "difference_ci95", "difference_n", "paired", "verdict"]
    header += ["best_lr", "grid_edge", "lr_sensitivity"]
    rows = []
    for group in comparison.groups:
        one, sweep = differences.get(group), sweeps.get(group)
        row = [
            *group.settings.values(),
            len(group.runs),
            *group.counts.values(),
            *_parts(group.loss),
            group.floor,
        ]
        row += [one.against.label, *_parts(one.delta), one.paired, one.verdict] if one else [None] * 6
        row += (
            [sweep.best.settings[RATE], sweep.edge, sweep.sensitivity] if sweep and sweep.best else [None] * 3
        )
        rows.append(row)
    return csv_text([header, *rows])


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_csv(cell) for cell in row] for row in rows)
    return text.getvalue()


def _cells(group: Group | RateSweep, keys: Sequence[str]) -> list[str]:
    return [shown(group.settings[key]) for key in keys]


def _rate_row(sweep: RateSweep, keys: Sequence[str]) -> list[str]:
    best = (
        shown(sweep.best.settings[RATE]) + (f" (edge: {sweep.edge})" if sweep.edge else "")
        if sweep.best
        else "-"
    )
    loss = _loss(sweep.best) if sweep.best else "-"
    return [*_cells(sweep, keys), str(len(sweep.groups)), best, loss, _fixed(sweep.sensitivity)]


def _loss(group: Group) -> str:
    if not group.loss:
        return "-"
    return f"{group.loss}" + (
        f" ({group.loss.n} of {len(group.runs)})" if group.loss.n < len(group.runs) else ""
    )


def _fixed(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _parts(estimate: Interval | None) -> list[Any]:
    return [estimate.mean, estimate.half_width, estimate.n] if estimate else [None, None, 0]


def _csv(cell: Any) -> Any:
    if cell is None or (isinstance(cell, int | float) and not isinstance(cell, bool)):
        return cell
    text = printable(shown(cell))
    # A spreadsheet would run such text as a formula.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    escaped = "".join(map(_latex_letter, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"^-(?=\d)", "$-$", escaped))


def _latex_letter(letter: str) -> str:
    if letter in _LATEX_SIGNS or letter.isascii():
        return _LATEX_SIGNS.get(letter, letter)
    parts = unicodedata.normalize("NFD", letter)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    # pdfLaTeX stops at a letter that its fonts lack.
    return f"{{[}}U+{ord(letter):04X}{{]}}"
