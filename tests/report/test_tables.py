import csv
import io
import re
import subprocess

import pytest
from markdown_it import MarkdownIt
from numpy import nan
from rich.console import Console

from histories import write_cell
from normlab import load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.report.latex import latex_table, to_latex
from normlab.report.tables import TextTable, print_comparison, to_csv, to_markdown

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
    assert {part.type for cell in cells for part in cell} == {"text", "strong_open", "strong_close"}
    bold = [cell for cell in cells if any(part.type == "strong_open" for part in cell)]
    loss = comparison.best[0].loss
    assert ["".join(part.content for part in cell) for cell in bold] == [
        f"{loss}",
        f"{loss.mean:.3f} (not held out)",
    ]
    assert {"".join(part.content for part in cell) for cell in cells} > set(NAMES)


def test_terminal_prints_names_as_they_are_and_never_cuts_a_piped_table(comparison):
    console = Console(file=io.StringIO(), width=40)
    print_comparison(comparison, console)
    printed = console.file.getvalue()
    assert all(printed.count(name) >= 4 for name in NAMES)
    assert "\x1b" not in printed
    assert "1 learned, 1 diverged" in printed and "2.500 (1 of 2)" in printed


@pytest.mark.usefixtures("latex")
def test_latex_compiles_without_packages(comparison, tmp_path):
    with pytest.warns(UserWarning, match="pdfLaTeX's fonts lack [西游记]"):
        (tmp_path / "table.tex").write_text(to_latex(comparison), encoding="utf-8")
    page = r"\documentclass{article}\pdfpagewidth=60cm\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(page)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path).decode()
    assert "input{x} 50% #1 $a" in text and "2.571" in text and "U+897F" in text


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    """A user's method, begun as a copy of Pre-LN's YAML, is best at depth 6, and Post-LN at depth 2."""
    folder = tmp_path_factory.mktemp("methods")
    losses = {("pre", "Pre-LN"): (2.5, 2.4), ("post", "Post-LN"): (2.45, 2.9), ("mine", "Pre-LN"): (2.6, 2.2)}
    for (placement, name), by_depth in (losses | {("mup", "μP"): (2.7, 2.7)}).items():
        for depth, loss in zip((2, 6), by_depth, strict=True):
            for seed in range(3):
                summary = {"labels": {"placement": name}, "parameters": 1000 * depth + len(placement)}
                write_cell(
                    folder,
                    loss + seed * loss / 100,
                    summary=summary,
                    placement=placement,
                    depth=depth,
                    seed=seed,
                )
    return folder


def test_a_papers_table_has_names_parameters_the_best_in_bold_and_a_caption(methods, capsys):
    assert main(["compare", str(methods), "--format", "latex", "--baseline", "placement=post"]) == 0
    lines = capsys.readouterr().out.splitlines()
    first, second = (line for line in lines if line.startswith(r"\caption"))
    assert r"mean $\pm$ 95\% t interval over 3 seeds. The best for each depth is in bold." in first
    assert "from the baseline (Post-LN)" in second and "over 3 seeds, paired by seed" in second
    bold = [line.split(" & ")[:3] for line in lines if "textbf" in line]
    assert bold == [["Pre-LN (mine)", "6", "6,004"], ["Post-LN", "2", "2,004"]]
    assert not any("placement=" in line for line in lines if not line.startswith("%"))


@pytest.mark.usefixtures("latex")
def test_latex_fits_the_page_alone_and_compiles_inside_the_users_own_table(methods, tmp_path):
    (tmp_path / "table.tex").write_text(to_latex(compare(load_runs(methods))), encoding="utf-8")
    (tmp_path / "long.tex").write_text(latex_table(TextTable("Long", ["n"], [[f"r{n}"] for n in range(100)])))
    own = r"\begin{table}\centering\tiny\input{table}\caption{Mine}\end{table}"
    body = r"Text \input{table} \input{long}" + own
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}" + body + r"\end{document}")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, text=True)
    assert "Overfull" not in log and "too large" not in log, log
    captions = re.findall(r"ignorespaces (\w+)", (tmp_path / "paper.aux").read_text())
    assert sorted(captions) == ["Continued", "Continued", "Difference", "Final", "Long", "Mine"]
