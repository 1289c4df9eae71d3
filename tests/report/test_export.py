import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from PIL import Image
from scipy import stats

from histories import write_run
from normlab import load_runs
from normlab.cli.main import main
from normlab.errors import RunError
from normlab.report import figures
from normlab.report.export import export
from normlab.report.palette import colours_of
from normlab.runs import Run, RunWriter
from normlab.runs.grids import ZERO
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


@pytest.mark.usefixtures("latex")
def test_the_tables_compile(exported):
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
    assert (cross.get_xdata()[0], cross.get_color()) == (6000, colours_of("placement", ["deep"])["deep"])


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
    write_run(tmp_path / "run", [])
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


def legend_of(plot):
    return [text.get_text() for text in plot.figure.legends[0].texts]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """The best rate is 0.01 at depth 2, and 0.001 at depth 4."""
    root = tmp_path_factory.mktemp("grid")
    for placement, name in {"pre": "Pre-LN", "deep": "DeepNorm"}.items():
        for depth, lr, seed in np.ndindex(2, 2, 3):
            settings = {"placement": placement, "depth": 2 + 2 * depth, "lr": [0.001, 0.01][lr], "seed": seed}
            path, summary = root / "-".join(map(str, settings.values())), {"labels": {"placement": name}}
            make_run(path, summary=summary, gain=1 + (depth != lr), **settings)
    return load_runs(root)


def test_error_bars_are_the_tables_intervals_and_say_so(grid):
    plot = figures.loss_against([run for run in grid if run.name.startswith("pre-2")])
    ((_, _, (bars,)),) = plot.figure.axes[0].containers
    for (rate, low), (_, high) in bars.get_segments():
        losses = [run.summary["val_loss"] for run in grid if run.name.startswith(f"pre-2-{rate}-")]
        assert (low, high) == pytest.approx(stats.ttest_1samp(losses, 0).confidence_interval())
    assert plot.figure.get_supxlabel() == "Points and bars: mean ± 95% t interval over 3 seeds."
    assert (
        "median, and its band spans lowest to highest"
        in figures.against_depth(grid[:3]).figure.get_supxlabel()
    )


def test_loss_against_depth_at_the_best_rate_and_against_rate_for_each_depth(grid):
    by_depth = figures.loss_against(grid, "depth", best_rate=True)
    assert [(row["depth"], row["lr"]) for row in by_depth.rows] == [("2", "0.01"), ("4", "0.001")] * 2
    assert len(by_depth.figure.axes) == 1 and legend_of(by_depth)[:3] == [
        "DeepNorm",
        "Pre-LN",
        "no-context floor",
    ]
    by_rate = figures.loss_against(grid, "lr", lines="depth")
    assert [axes.get_title("left") for axes in by_rate.figure.axes] == ["DeepNorm", "Pre-LN"]
    assert legend_of(by_rate)[:2] == ["depth=2", "depth=4"]
    with pytest.raises(RunError, match="Lines need a setting that differs: placement, depth, lr"):
        figures.loss_against(grid, lines="width")


def test_runs_that_each_have_their_tuned_rate_share_one_panel(grid):
    cells = ("pre-2-0.01-", "pre-4-0.001-", "deep-2-0.001-", "deep-4-0.01-")
    tuned = [run for run in grid if run.name.startswith(cells)]
    (axes,) = figures.loss_against(tuned, "depth", best_rate=True).figure.axes
    assert sum(list(line.get_xdata()) == [2, 4] and line.get_linestyle() == "-" for line in axes.lines) == 2


def test_one_intervention_in_a_long_run_is_marked_on_the_loss(tmp_path):
    steps = np.arange(1, 5001)
    with RunWriter(make_run(tmp_path, steps=5000, depth=1)) as writer:
        guards = np.stack([steps == 3210, np.where(steps == 77, 0.4, 1), 3 * (steps > 4998), steps**2], 1)
        writer.append("guards", ["spike_skipped", "zclip_factor", "qk_clipped_heads", "mine"], steps, guards)
    run = Run(tmp_path)
    plot = figures.over_time([run])
    marks = {line.get_marker(): line.get_xydata().tolist() for line in plot.figure.axes[0].lines}
    for marker, step in {"^": 3210, "*": 77, "P": 4999}.items():
        assert marks[marker] == [[step, run.series("loss")[1][step - 1]]]
    assert [row["times"] for row in plot.rows if "intervention" in row] == [1, 1, 2]
    assert "step skipped as a spike" in legend_of(plot)
    assert figures.over_time([run], "mine").rows[-1]["highest"] == 5000**2


def test_figures_draw_values_only_where_they_were_measured(tmp_path):
    run = Run(make_run(tmp_path, "stalled", seldom_every=10, steps=120))
    (axes,) = figures.over_time([run], "val_loss").figure.axes
    (mark,) = [line for line in axes.lines if line.get_marker() == "v"]
    assert mark.get_transform() == axes.get_xaxis_transform() and mark.get_xydata().tolist() == [[24, 1]]
    axes, _ = figures.heat_maps([run], "lens_loss").figure.axes
    (mesh,) = axes.collections
    assert (mesh.get_coordinates()[0, :, 0].tolist(), axes.get_xlim()) == ([116.5, 120.5], (0.5, 120.5))


@pytest.mark.parametrize("layer", [None, 0, -1])
def test_a_per_layer_statistic_over_time(tmp_path, layer):
    run = Run(make_run(tmp_path, seldom_every=10))
    values = run.grid("attn_entropy")[1]
    drawn = [row["median"] for row in figures.over_time([run], "attn_entropy", layer=layer).rows]
    np.testing.assert_allclose(drawn, values.mean(1) if layer is None else values[:, layer])
    with pytest.raises(RunError, match="for layer 4"):
        figures.over_time([run], "attn_entropy", layer=4)


def test_letters_that_no_font_has_give_one_warning(tmp_path):
    # Of the private use area, so that no installed font draws it.
    plot = figures.over_time([Run(make_run(tmp_path / "run"))])
    plot.figure.axes[0].set_title("café \U000f0123")
    with pytest.warns(UserWarning, match="fonts lack \U000f0123, which") as caught:
        plot.save(tmp_path / "loss", ["pdf"])
    assert len(caught) == 1
    plot.figure.axes[0].set_title("café µP")
    with warnings.catch_warnings(action="error"):
        plot.save(tmp_path / "loss", ["pdf"])


def test_a_figure_marks_zeros_notes_a_cut_axis_and_lists_only_the_lines_that_it_draws(tmp_path):
    def break_down(metrics, layers):
        metrics[10:, 0], layers[10:, 0] = 1e12, 0

    make_run(tmp_path / "a", placement="pre", depth=2)
    make_run(tmp_path / "b", "diverged", break_down, placement="post", depth=4)
    runs = load_runs(tmp_path)
    note = figures.over_time(runs).figure.get_supxlabel()
    assert "The axis is cut; values reach 1e+12." in note.replace("\n", " ")
    assert "on the bottom edge: exactly 0" in legend_of(figures.against_depth(runs))
    assert not any("pre" in text for text in legend_of(figures.over_time(runs, "stream_rms", layer=3)))
    (mesh,) = figures.heat_maps(runs[1:]).figure.axes[0].collections
    assert to_hex(mesh.to_rgba(mesh.get_array())[0, -1]) == ZERO
