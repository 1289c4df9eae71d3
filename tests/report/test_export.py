import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from normlab.cli.main import main
from normlab.errors import RunError
from normlab.report import figures
from normlab.report.export import export
from normlab.report.palette import colour_of
from normlab.runs import Run, load_runs
from synthetic import make_run

HOSTILE = r"=1+1 $\frac{ 50% a_b & #深"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    for placement in ("pre", HOSTILE):
        for lr in (0.001, 0.01):
            outcome = "learned" if lr == 0.001 else "stalled" if placement == "pre" else "diverged"
            make_run(root / "runs" / f"{placement[:3]}-{lr}", outcome, placement=placement, lr=lr, depth=12)
    assert main(["report", str(root / "runs"), "--export", str(root / "paper")]) == 0
    return root


def test_every_figure_comes_as_pdf_png_and_csv(exported):
    pictures = {path.stem: path for path in (exported / "paper").glob("*.png")}
    assert set(pictures) == {
        *("overview", "stability_map", "loss", "loss_minus_floor", "grad_norm", "grad_norm_heat_map"),
        *("gradient_by_depth_start", "gradient_by_depth_end", "loss_by_lr", "frontier"),
    }
    for path in pictures.values():
        assert np.asarray(Image.open(path)).std() > 10
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert len(pd.read_csv(path.with_suffix(".csv")))


def test_gradient_against_depth_has_weights_and_stream_as_recorded_in_layer_order(exported):
    table = pd.read_csv(exported / "paper" / "gradient_by_depth_start.csv")
    for name in ("grad_norm", "stream_grad_norm"):
        rows = table.query("placement == 'pre' and lr == 0.01 and statistic == @name")
        assert rows.layer.tolist() == list(range(12))
        np.testing.assert_allclose(rows.value, Run(exported / "runs" / "pre-0.01").grid(name)[1][0])


def test_users_text_is_no_formula_in_any_csv(exported):
    for name in ("runs", "loss", "stability_map", "grad_norm_heat_map"):
        assert set(pd.read_csv(exported / "paper" / f"{name}.csv").placement) == {"pre", "'" + HOSTILE}


def test_the_tables_compile(exported):
    if not shutil.which("pdflatex"):
        give_up = pytest.fail if os.environ.get("NORMLAB_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up("The exported tables are not compiled: there is no pdflatex on PATH.")
    paper = exported / "paper"
    body = r"\input{runs.tex} \input{comparison.tex}"
    (paper / "main.tex").write_text(r"\documentclass{article}\begin{document}" + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "main.tex"]
    done = subprocess.run(command, cwd=paper, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_seeds_make_one_band_that_keeps_the_spike_and_marks_the_dead_seed(tmp_path):
    def spike(metrics, layers):
        metrics[4321, 0] = 9

    for seed in range(5):
        outcome = "diverged" if seed == 4 else "learned"
        edit = spike if seed == 0 else None
        make_run(tmp_path / str(seed), outcome, edit, seed=seed, steps=10_000, depth=1, placement="deep")
    plot = figures.over_time(load_runs(tmp_path))
    (axes,), table = plot.figure.axes, pd.DataFrame(plot.rows)
    (band,) = axes.collections
    assert band.get_paths()[0].vertices[:, 1].max() == table.highest.max() == 9 < axes.get_ylim()[1]
    assert table.seeds_alive.dropna().unique().tolist() == [5, 4]
    (cross,) = [line for line in axes.lines if line.get_marker() == "X"]
    assert (cross.get_xdata()[0], cross.get_color()) == (6000, colour_of("placement", "deep"))


def test_seeds_that_died_stay_in_the_median(tmp_path):
    for seed, outcome in enumerate(["learned", "diverged", "diverged"]):
        make_run(tmp_path / str(seed), outcome, seed=seed, steps=500, depth=1)
    last = (
        pd.DataFrame(figures.over_time(load_runs(tmp_path), "gap").rows)
        .dropna(subset="smoothed_median")
        .iloc[-1]
    )
    # The survivor ends a whole nat under the floor, and the others died at the floor.
    assert last.highest < -0.9 and last.smoothed_median > -0.2


def test_a_blow_up_does_not_flatten_the_other_runs(tmp_path):
    def blow_up(metrics, layers):
        metrics[10:, 0] = 1e12

    make_run(tmp_path / "a", norm="rmsnorm")
    make_run(tmp_path / "b", "diverged", blow_up, norm="none")
    (axes,) = figures.over_time(load_runs(tmp_path)).figure.axes
    assert 5 < axes.get_ylim()[1] < 10


def test_a_plot_is_saved_under_a_name_given_as_text(tmp_path):
    plot = figures.over_time([Run(make_run(tmp_path / "run"))])
    assert plot.save(f"{tmp_path}/paper/loss", ["csv"]) == [tmp_path / "paper" / "loss.csv"]
    assert len(pd.read_csv(tmp_path / "paper" / "loss.csv"))


def test_an_export_removes_its_own_stale_files_and_no_others(exported, tmp_path):
    paper = shutil.copytree(exported / "paper", tmp_path / "paper", ignore=shutil.ignore_patterns("main.*"))
    (paper / "frontier.pdf").write_text("touched up")
    (paper / "loss_by_depth.pdf").write_text("the user's own")
    # With no steps there is nothing to draw.
    shutil.rmtree(make_run(tmp_path / "run") / "history")
    written = {path.name for path in export([Run(tmp_path / "run")], paper)}
    left = {path.name for path in paper.glob("[!.]*")}
    assert left == written | {"frontier.pdf", "loss_by_depth.pdf"}


def test_panels_by_a_setting_that_does_not_differ_are_one_and_a_typo_is_refused(tmp_path):
    runs = [Run(make_run(tmp_path / "run"))]
    assert len(figures.over_time(runs, split="depth").figure.axes) == 1
    with pytest.raises(RunError, match="no setting dpeth"):
        figures.over_time(runs, split="dpeth")


def test_a_frontier_is_not_labelled_by_a_setting_that_it_pools(tmp_path):
    runs = [Run(make_run(tmp_path / str(lr), lr=lr, stop_dead=lr > 0.5)) for lr in (0.1, 1.0)]
    assert [row["configuration"] for row in figures.frontier(runs).rows] == ["all runs"]


def test_a_legend_with_a_few_long_labels_stays_inside_the_figure(tmp_path):
    cells = [("post", 0.001, 0), ("post", 0.003, 100), ("pre", 0.003, 0), ("pre", 0.003, 100)]
    runs = [
        Run(
            make_run(tmp_path / str(n), "stalled", summary={"findings": []}, placement=name, lr=lr, warmup=up)
        )
        for n, (name, lr, up) in enumerate(cells)
    ]
    figure = figures.over_time(runs, column="gap").figure
    [legend] = figure.legends
    assert legend.get_window_extent().width <= figure.bbox.width
