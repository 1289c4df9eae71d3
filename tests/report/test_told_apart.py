"""Tables, figures and the page tell apart a run that blew up, and a method that its recipe altered."""

import csv
import itertools
import subprocess

import numpy as np
import pytest

from histories import curve, write_cell, write_run
from normlab import load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.comparisons.frontier import brackets
from normlab.judge import explain
from normlab.report import figures
from normlab.report.latex import to_latex
from normlab.report.run_set import RunSet
from normlab.report.summary import sentences
from normlab.report.tables import comparison_tables, to_csv
from normlab.runs.folder import write_json
from pages import named, plots, report

ALTERED = "Pre-LN (scaled branches, QK-norm, gated attention, value residual)"


@pytest.fixture(scope="module")
def blown(tmp_path_factory):
    """Post-LN's loss reaches 2e9 at the higher rate, and comes back. The summaries are those of release 0.1."""
    folder = tmp_path_factory.mktemp("blown")
    for placement, lr in itertools.product(("pre", "post"), (0.001, 0.01)):
        loss = curve(2.5 - lr, 200)
        loss[50:53] = 2e9 if (placement, lr) == ("post", 0.01) else loss[50:53]
        config = {"placement": placement, "lr": lr, "steps": 200}
        run = write_run(folder / f"{placement}{lr}", loss, config=config)
        write_json(run.path / "summary.json", {k: v for k, v in run.summary.items() if k != "blew_up"})
    return folder


def texts(plot):
    return [
        " ".join(one.get_text().split()) for one in plot.figure.findobj(lambda one: hasattr(one, "get_text"))
    ]


def test_a_blow_up_is_named_wherever_outcomes_are_counted(blown):
    runs = load_runs(blown)
    assert {run.summary["outcome"] for run in runs} == {"learned"}
    groups, rates, differences = comparison_tables(compare(runs))
    assert [row[3] for row in groups.rows] == ["1 learned", "1 learned after a blow-up", *["1 learned"] * 2]
    assert rates.rows[0][3] == "1 learned after a blow-up"
    assert differences.rows[0][-1] == "1 learned against 1 learned after a blow-up"
    rows = csv.DictReader(to_csv(compare(runs)).splitlines())
    assert [row["learned"] + row["learned_after_blow_up"] for row in rows] == ["10", "11", "10", "10"]
    told = sentences(RunSet(runs), {run: explain(run) for run in runs})
    assert told[0].endswith(": 3 learned, 1 learned after a blow-up.") and "failed" not in " ".join(told)
    assert ["after a blow-up" in one.describe() for one in brackets(runs)] == [True, False]
    assert "1 after a blow-up" in " ".join(texts(figures.stability_map(runs)))
    assert "after a blow-up" in texts(figures.frontier(runs))
    assert [row["learned_after_blow_up"] for row in figures.loss_against(runs).rows] == [0, 1, 0, 0]


def test_the_page_names_a_blow_up(blown, show):
    page = show(report(blown))
    assert sorted(page.locator("#runs .pill").all_inner_texts()) == [
        *["learned"] * 3,
        "learned after a blow-up",
    ]
    assert "1 learned after a blow-up" in page.locator("#map-grid .some").inner_text()


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    for placement, recipe, lr in itertools.product(("pre", "post"), ("classic", "modern"), (0.001, 0.01)):
        name = "Post-LN" if placement == "post" else ALTERED if recipe == "modern" else "Pre-LN"
        summary = {"labels": {"placement": name}}
        loss = 2.5 + lr - (name == ALTERED) / 10
        write_cell(folder, loss, summary=summary, placement=placement, recipe=recipe, lr=lr)
    return folder


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex", "csv"])
def test_each_row_says_whether_its_method_was_altered(recipes, capsys, form):
    assert main(["compare", str(recipes), "--format", form, "--baseline", "placement=Pre-LN"]) == 0
    rows = [
        line for line in capsys.readouterr().out.splitlines() if line.lower().lstrip("| ").startswith("pre")
    ]
    assert len(rows) >= 4 and all(("scaled branches" in row) == ("modern" in row) for row in rows)


def test_a_legend_never_has_the_plain_name_for_altered_runs(recipes):
    runs = load_runs(recipes)
    plot = figures.loss_against(runs)
    assert ALTERED.replace("(", "(if recipe=modern: ") in texts(plot) and "Pre-LN" not in texts(plot)
    assert {f"{ALTERED}, recipe=modern", "Pre-LN, recipe=classic"} < set(texts(figures.stability_map(runs)))


@pytest.mark.parametrize("draw", [figures.loss_against, figures.stability_map, figures.frontier])
def test_long_names_stay_inside_the_figure(recipes, draw):
    figure = draw(load_runs(recipes)).figure
    figure.draw_without_rendering()
    assert figure.get_tightbbox().width <= figure.get_figwidth()


@pytest.mark.usefixtures("latex")
def test_long_names_and_outcomes_stay_inside_the_page_of_a_paper(recipes, blown, tmp_path):
    tables = "".join(to_latex(compare(load_runs(folder))) for folder in (recipes, blown))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}" + tables + r"\end{document}"
    )
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, text=True)
    assert "Overfull" not in log and "too large" not in log, log


def test_the_page_and_the_figure_hold_the_same_seeds_out_as_the_table(tmp_path, show):
    """Every seed ran at every rate at depth 8. At the others, some did not run at the worst rate."""
    random = np.random.default_rng(0)
    for depth, lr, seed in itertools.product((2, 4, 8), (0.001, 0.01, 0.1), range(5)):
        if lr < 0.1 or seed < depth:
            write_cell(tmp_path, random.normal(2.5 + 3 * lr, 0.05), depth=depth, lr=lr, seed=seed)
    runs = load_runs(tmp_path)
    sweeps = compare(runs).rates
    losses = [sweep.judged.loss for sweep in sweeps]
    assert losses != [sweep.best.loss for sweep in sweeps]
    means, reaches = (
        pytest.approx([getattr(one, name) for one in losses]) for name in ("mean", "half_width")
    )
    rows = figures.loss_against(runs, "depth", best_rate=True).rows
    assert ([row["mean"] for row in rows], [row["ci95"] for row in rows]) == (means, reaches)
    page = show(report(tmp_path))
    page.locator("#against").scroll_into_view_if_needed()
    (line,) = named(plots(page, "#against-depth")[0], "loss")
    assert (line["y"], line["error_y"]["array"]) == (means, reaches)
