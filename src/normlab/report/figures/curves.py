"""A statistic over time, with a band over seeds."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from normlab.errors import RunError
from normlab.report import traces
from normlab.report.figures import canvas
from normlab.report.figures.canvas import Plot, Rows, Runs, Styles
from normlab.report.points import bands
from normlab.report.run_set import Entry, RunSet
from normlab.report.traces import GAP, INTERVENTIONS, LOSSES, Trace
from normlab.runs.columns import Column

_MARKERS = {"diverged": "X", "crashed": "s", "stalled": "o", "vanishing": "v", "token_collapse": "D"}
_GUARD_MARKERS = dict(zip(INTERVENTIONS, "^*P", strict=True))


@canvas.style()
def over_time(runs: Runs, column: str = "loss", split: str | None = None, layer: int | None = None) -> Plot:
    """A column of `run.metrics`, or "gap" for the loss minus the floor; a panel for each value of `split`.

    A column of `run.layers` is drawn for one `layer`, by default as the mean over the layers.
    The line is the median of the seeds, each smoothed. The band spans every step of every seed.
    """
    run_set, about = canvas.run_set_of(runs), None
    if layer is not None or not (curves := curves_of(run_set, column)):
        curves = {
            entry: curve
            for entry in run_set.entries
            if (curve := traces.layer_curve(entry.run, column, layer))
        }
        about = traces.about_layers(column, run_set.runs)
        about = replace(
            about, label=f"{about.label}, {'mean of layers' if layer is None else f'layer {layer}'}"
        )
    if not curves:
        raise RunError(f"No run has {column} on record{'' if layer is None else f' for layer {layer}'}.")
    split = run_set.panel_key(split)
    parts, styles = canvas.split(run_set, split, list(curves)), Styles(run_set, split)
    figure, axes = canvas.panels(len(parts), across=5, sharey=True)
    rows = []
    for panel, (title, entries) in zip(axes, parts, strict=True):
        panel.set_title(title)
        rows += draw_curves(panel, run_set, styles, column, curves, entries, about)
    styles.legend(figure)
    return Plot(figure, rows)


def curves_of(run_set: RunSet, column: str) -> dict[Entry, Trace]:
    return {entry: curve for entry in run_set.entries if (curve := traces.curve(entry.run, column))}


def draw_curves(
    axes: Axes,
    run_set: RunSet,
    styles: Styles,
    column: str,
    curves: dict[Entry, Trace],
    entries: list[Entry],
    per_layer: Column | None = None,
) -> Rows:
    about, rows = per_layer or traces.about_curve(column, run_set.runs), []
    smoothed = column in traces.SMOOTHED and not per_layer
    centre = "smoothed_median" if smoothed else "median"
    seeds_are_pooled = len(run_set.by(run_set.swept, curves)) < len(curves)
    if seeds_are_pooled:
        styles.notes.append(
            f"Over time: a line is the seeds' {centre.replace('_', ' ')}, and its band spans lowest to highest."
        )
    elif smoothed:
        styles.notes.append("Over time: a line is smoothed, and its band spans the unsmoothed values.")
    canvas.label_axes(
        axes, "Step", canvas.plain(about.label) + run_set.unit * (column in LOSSES), about.log_scale
    )
    canvas.whole_ticks(axes.xaxis)
    axes.margins(x=0.02)
    for band in bands(run_set, {entry: curves[entry] for entry in entries}):
        line, curve = styles.line(band.seeds[0]), band.curve
        shade: dict[str, Any] = {"facecolor": (line["color"], 0.15), "edgecolor": (line["color"], 0.35)}
        axes.fill_between(curve.steps, curve.low, curve.high, lw=0.4, **shade)
        axes.plot(curve.steps, curve.middle, marker="." if len(curve.steps) < 20 else "", zorder=2.5, **line)
        styles.zeros(axes, curve.steps[(curve.low == 0) & about.log_scale], band.seeds[0])
        named = canvas.cell(band.seeds[0], run_set.swept) | {"statistic": column}
        parts = (part.tolist() for part in (curve.steps, curve.middle, curve.low, curve.high, band.alive))
        header = ("step", centre, "lowest", "highest", "seeds_alive")
        rows += [named | dict(zip(header, row, strict=True)) for row in zip(*parts, strict=True)]
    if column in LOSSES:
        styles.floors(axes, [0] if column == GAP else [entry.floor for entry in entries])
    top = _cut_blow_ups(axes, styles, column, curves)
    for entry in entries:
        if failure := traces.failure(entry.run):
            curve = curves[entry]
            at = max(int(np.searchsorted(curve.steps, failure.step, "right")) - 1, 0)
            y = min((curve.high if failure.kind == "diverged" else curve.middle)[at], top)
            is_measured = 0 <= failure.step - curve.steps[at] <= curve.window
            what = failure.what if failure.kind == "stalled" else failure.kind
            meaning = what if what == failure.kind else f"{what} begins"
            styles.mark(axes, failure.step, y if is_measured else None, entry, _MARKERS[what], meaning)
            rows.append(canvas.cell(entry, run_set.keys) | {"step": failure.step, "failure": failure.text})
        if column in ("loss", GAP):
            rows += _mark_interventions(axes, run_set, styles, entry, column, curves[entry].window, top)
    return rows


def _mark_interventions(
    axes: Axes, run_set: RunSet, styles: Styles, entry: Entry, column: str, window: int, top: float
) -> Rows:
    rows = []
    for guard, marks in traces.interventions(entry.run, column, window).items():
        # A step that was skipped for its NaN has no loss, and is marked at the top.
        heights = np.fmin(marks.values, top)
        # A guard that acts all the time may not hide one that acted once.
        size = 10 if len(heights) <= 20 else 3
        styles.mark(axes, marks.steps, heights, entry, _GUARD_MARKERS[guard], INTERVENTIONS[guard][0], size)
        rows += [
            canvas.cell(entry, run_set.keys) | {"step": step, "intervention": guard, "times": times}
            for step, times in zip(marks.steps.tolist(), marks.counts.tolist(), strict=True)
        ]
    return rows


def _cut_blow_ups(axes: Axes, styles: Styles, column: str, curves: dict[Entry, Trace]) -> float:
    """Keep one run that blows up from flattening the others, and return the highest value in view."""
    start = max(curve.middle[0] for curve in curves.values())
    highest = max(curve.high.max() for curve in curves.values())
    if column == "val_loss":
        start = max((entry.floor or start for entry in curves), default=start) * 2
    # If all runs blow up, that is what there is to see.
    limit, ceiling = (2, 1.5) if any(curve.high.max() <= 2 * start for curve in curves.values()) else (10, 10)
    if column not in LOSSES or start <= 0 or highest <= limit * start:
        return float(highest)
    lowest = min(
        min(curve.low.min(), 0 if column == GAP else entry.floor or start) for entry, curve in curves.items()
    )
    axes.set_ylim(lowest - 0.05 * start, ceiling * start)
    styles.notes.append(f"The axis is cut; values reach {highest:.3g}.")
    return float(ceiling * start)
