import csv
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from numpy import nan
from rich.console import Console

from histories import write_cell
from normlab.compare import compare
from normlab.report.tables import print_comparison, to_csv, to_latex, to_markdown

NAMES = [
    "=HYPERLINK(1)",
    "+1",
    "-2--3",
    "@x",
    "[/bold] :smile: *a* _b_ `c` <b>&amp; ~~d~~ [e](f)",
    r'\input{x} 50% #1 $a^b$ a_b | "q", ~',
    "café Ångström 西游记",
]


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return compare(
        write_cell(
            folder, nan if (rate, seed) == (0.01, 1) else 2.5 + seed / 7, norm=name, lr=rate, seed=seed
        )
        for name in [*NAMES, "two\nlines\x1b[2J"]
        for rate in (0.001, 0.01)
        for seed in (0, 1)
    )


def test_csv_keeps_numbers_in_full_and_runs_no_formula(comparison):
    rows = list(csv.DictReader(io.StringIO(to_csv(comparison))))
    assert [float(row["val_loss"]) for row in rows] == [group.loss.mean for group in comparison.groups]
    assert {row["norm"].removeprefix("'") for row in rows} > set(NAMES)
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "-", "@"))]
    assert [(row["learned"], row["diverged"], row["n"]) for row in rows[:2]] == [
        ("2", "0", "2"),
        ("1", "1", "1"),
    ]


def test_markdown_renders_names_as_they_are(comparison):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(comparison))
    cells = [tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "td_open"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert {"".join(part.content for part in cell) for cell in cells} > set(NAMES)


def test_terminal_prints_names_as_they_are_and_never_cuts_a_piped_table(comparison):
    console = Console(file=io.StringIO(), width=40)
    print_comparison(comparison, console)
    printed = console.file.getvalue()
    assert all(printed.count(name) >= 4 for name in NAMES)
    assert "\x1b" not in printed
    assert "1 learned, 1 diverged" in printed and "2.500 (1 of 2)" in printed


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex")
def test_latex_compiles_without_packages(comparison, tmp_path):
    (tmp_path / "table.tex").write_text(to_latex(comparison), encoding="utf-8")
    page = r"\documentclass{article}\pdfpagewidth=60cm\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(page)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path).decode()
    assert "input{x} 50% #1 $a" in text and "2.571" in text and "U+897F" in text
