"""Tables as LaTeX that needs no package. Users' text stays text."""

import re
import textwrap
import unicodedata
import warnings

from normlab.comparisons import Comparison
from normlab.comparisons.names import display_names
from normlab.judge.formatting import printable
from normlab.report.tables import TextTable, comparison_tables, remarks

_SIGNS = {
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
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MICRO SIGN}": r"$\mu$",
    "\N{EN DASH}": r"\textendash{}",
    "²": "$^2$",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in re.findall(
            r"\w+",
            "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
            "upsilon phi chi psi omega",
        )
    },
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# A table cannot break across pages.
_MOST_LINES = 44
# An article's line at this size, in digits. The gap between two columns takes one and a half.
_LINE_LETTERS = 81
_GAP_LETTERS = 1.5
_LONGEST_CELL = 40
_RAGGED = r"\rightskip0pt plus1fil"
_FLOAT = r"""% Inside a table or a box of your own, only the tabular is set.
\par\ifinner\def\normlabend{}\else\def\normlabend{\end{table}}
\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{3pt}
\caption{CAPTION}\smallskip\fi"""


def to_latex(comparison: Comparison) -> str:
    """Tables with captions, to `\\input`. The remarks are comments."""
    names = display_names(run for group in comparison.groups for run in group.runs)
    blocks = map(latex_table, comparison_tables(comparison, names))
    comments = "\n".join(f"% {printable(remark)}" for remark in remarks(comparison))
    return "\n\n".join([*blocks, comments]).rstrip() + "\n"


def latex_table(table: TextTable) -> str:
    """A table with its caption; several, if it is too long for a page."""
    widths = _widths(table)
    columns = list(map(_alignment, zip(*table.rows, strict=True), widths))
    header = _row([_escaped(_heading(name)) for name in table.header], widths)
    pages: list[list[str]] = [[]]
    lines = 0
    for at, row in enumerate(table.rows):
        height = max(
            len(textwrap.wrap(cell, width)) if width else 1 for cell, width in zip(row, widths, strict=True)
        )
        if lines and lines + height > _MOST_LINES:
            pages.append([])
            lines = 0
        lines += height
        cells = enumerate(map(_escaped, row))
        pages[-1].append(
            _row([_bold(cell) if (at, column) in table.bold else cell for column, cell in cells], widths)
        )
    blocks = [
        [
            _FLOAT.replace("CAPTION", _escaped(f"{'Continued. ' * bool(number)}{table.title}.")),
            r"\begin{tabular}{@{}" + "".join(columns) + "@{}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}\normlabend",
        ]
        for number, rows in enumerate(pages)
    ]
    return "\n\n".join("\n".join(block) for block in blocks)


def _widths(table: TextTable) -> list[int | None]:
    """The letters at which each column wraps, if it does. The longest give way until the table fits the line."""
    columns = list(zip(table.header, *table.rows, strict=True))
    whole = [max(map(len, cells)) for cells in columns]
    words = [max(map(len, re.split(r"(?<!±) (?!±)", " ".join(cells)))) for cells in columns]
    for most in range(_LONGEST_CELL, 0, -1):
        widths = [min(length, max(most, word)) for length, word in zip(whole, words, strict=True)]
        if sum(widths) + _GAP_LETTERS * (len(widths) - 1) <= _LINE_LETTERS:
            break
    return [width if width < length else None for width, length in zip(widths, whole, strict=True)]


def _alignment(cells: tuple[str, ...], width: int | None) -> str:
    if width:
        return rf"p{{{width / _LINE_LETTERS:.2f}\linewidth}}"
    return "r" if all(re.fullmatch(r"[-+\d,.± e]+", cell) for cell in cells) else "l"


def _heading(name: str) -> str:
    """Words get a capital; a key such as `norm.eps` stays as it is typed."""
    name = re.sub(r"\blr\b", "LR", name)
    return name[0].upper() + name[1:] if re.fullmatch(r"[A-Za-z ]+", name) else name


def _row(cells: list[str], widths: list[int | None]) -> str:
    # A narrow column that is justified has gaps between its words.
    return (
        " & ".join(cell + _RAGGED * bool(width) for cell, width in zip(cells, widths, strict=True)) + r" \\"
    )


def _bold(cell: str) -> str:
    return rf"\textbf{{\boldmath {cell}}}"


def _escaped(text: str) -> str:
    escaped = "".join(map(_letter, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"^([-+])(?=\d)", r"$\1$", escaped))


def _letter(letter: str) -> str:
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    parts = unicodedata.normalize("NFD", letter)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    # pdfLaTeX stops at a letter that its fonts lack.
    code = f"U+{ord(letter):04X}"
    warnings.warn(f"pdfLaTeX's fonts lack {letter}, so the tables have [{code}] in its place.", stacklevel=1)
    return f"{{[}}{code}{{]}}"
