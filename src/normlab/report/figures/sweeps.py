"""Figures of a whole sweep: the loss against a setting, the stability map and the frontier."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from normlab.comparisons import Interval
from normlab.comparisons.groups import RECOVERED
from normlab.comparisons.rates import RATE
from normlab.errors import RunError
from normlab.judge.record import number
from normlab.report.figures import canvas
from normlab.report.figures.canvas import SOFT, Plot, Runs, Styles
from normlab.report.palette import SURVIVAL
from normlab.report.points import Cell, Point, loss_points
from normlab.report.run_set import Entry
from normlab.report.tables import describe_intervals

_AXIS_LABELS = {RATE: "Learning rate", "depth": "Depth (layers)", "width": "Width"}
_MOST_TICKS = 8
_LONGEST_NAME = 48


@canvas.style()
def loss_against(
    runs: Runs, key: str = RATE, split: str | None = None, lines: str | None = None, best_rate: bool = False
) -> Plot:
    """The final loss against a swept number: the mean over seeds with its 95% t interval, as in the tables.

    `lines` is a setting to give a colour for each value of; the methods then get the panels.
    With `best_rate`, each point is at its own best rate, which other seeds choose for each seed, as in the tables.
    """
    run_set = canvas.run_set_of(runs)
    if best_rate and key == RATE:
        raise RunError("best_rate is for the loss against a setting other than lr.")
    if lines and lines != run_set.colour_key:
        split = split or (run_set.colour_key if run_set.colour_key != key else None)
        run_set = run_set.coloured_by(lines)
    pooled = [RATE] if best_rate else []
    chosen = best_rate and bool(run_set.comparison.rates)
    # A point's first seed stands for its settings.
    points = {point.seeds[0]: point for point in loss_points(run_set, best_rate)}
    x_of = {entry: x for entry in points if (x := number(entry.run.config.get(key))) is not None}
    others = run_set.distinguishing(other for other in run_set.swept if other not in (key, *pooled))
    if key not in run_set.swept or all(len(run_set.by([key], one)) < 2 for one in run_set.by(others, x_of)):
        raise RunError(f"No method ran at several numeric values of {key}.")
    split = run_set.panel_key(split, besides=[key, *pooled])
    parts, styles = canvas.split(run_set, split, list(x_of)), Styles(run_set, split, key, pooled)
    figure, axes = canvas.panels(len(parts), across=5, sharey=True)
    intervals = [points[entry].loss for entry in x_of]
    lowest, highest = _value_range((seed for entry in x_of for seed in points[entry].seeds), intervals)
    stride, top, rows = 0.06 * (highest - lowest or 1), highest, []
    for panel, (title, entries) in zip(axes, parts, strict=True):
        panel.set_title(title)
        y_label = f"{run_set.loss_label}{' at the best rate' * chosen}{run_set.unit}"
        canvas.label_axes(panel, _AXIS_LABELS.get(key, canvas.plain(key)), y_label, False)
        _swept_axis(panel, x_of.values())
        styles.floors(panel, [entry.floor for entry in entries])
        level = highest + stride
        for series in run_set.by(others, entries):
            line = sorted(series, key=x_of.__getitem__)
            _draw_series(panel, styles, [x_of[entry] for entry in line], [points[entry] for entry in line])
            level += stride * any(points[entry].diverged for entry in line)
            for entry in line:
                if points[entry].diverged:
                    styles.mark(panel, x_of[entry], level, entry, "X", "diverged (no loss)")
                    top = max(top, level)
                rows.append(canvas.cell(entry, run_set.swept) | _row(points[entry], chosen))
    for panel in axes:
        panel.set_ylim(lowest - stride, top + stride)
        if top > highest:
            # The crosses get a strip of their own, so that their height is not read as a loss.
            panel.axhspan(highest + stride, top + stride, color="#f1f2f4", lw=0, zorder=3.2)
            panel.set_yticks([y for y in panel.get_yticks() if lowest - stride <= y <= highest + stride])
    if ends := _ends(intervals):
        styles.notes.append(f"Points and bars: {describe_intervals(intervals)}.")
        if min(ends) < lowest - stride or max(ends) > highest + stride:
            styles.notes.append("A bar with no cap extends beyond the axis.")
    styles.legend(figure)
    return Plot(figure, rows)


def _ends(intervals: list[Interval | None]) -> list[float]:
    return [end for one in intervals if one and one.half_width for end in one.ends]


def _value_range(entries: Iterable[Entry], intervals: list[Interval | None]) -> tuple[float, float]:
    """An interval over two seeds is 13 times their range, and may not flatten the lines."""
    known = [y for entry in entries for y in (entry.loss, entry.floor) if y is not None] or [0]
    room, reached = (max(known) - min(known)) / 2, [*known, *_ends(intervals)]
    return max(min(reached), min(known) - room), min(max(reached), max(known) + room)


def _row(point: Point, with_rates: bool) -> dict[str, Any]:
    seeds, loss = point.seeds, point.loss
    losses = [entry.loss for entry in seeds if entry.loss is not None]
    return {
        **({RATE: point.rates} if with_rates else {}),
        "runs": len(seeds),
        "learned": sum(entry.has_learned for entry in seeds),
        "diverged": point.diverged,
        "mean": loss.mean if loss else np.nan,
        "lowest": min(losses, default=np.nan),
        "highest": max(losses, default=np.nan),
        "ci95": loss.half_width if loss and loss.half_width is not None else np.nan,
        "n": len(losses),
        "learned_after_blow_up": sum(entry.ending == RECOVERED for entry in seeds),
    }


def _draw_series(axes: Axes, styles: Styles, x: list[float], points: list[Point]) -> None:
    line, whole = styles.line(points[0].seeds[0]), [point.all_learned for point in points]
    mean, reach = ([_row(point, False)[name] for point in points] for name in ("mean", "ci95"))
    axes.plot(x, mean, **line)
    if not np.isnan(reach).all():
        axes.errorbar(x, mean, reach, fmt="none", color=line["color"], elinewidth=0.8, capsize=2.5)
    fills = [line["color"] if all_learned else "white" for all_learned in whole]
    axes.scatter(x, mean, 22, fills, edgecolors=line["color"], zorder=3.5)
    if not all(whole):
        hollow = Line2D([], [], marker="o", linestyle="", color=SOFT, markerfacecolor="white", markersize=5)
        styles.extra["a seed did not learn, or blew up"] = hollow


def _swept_axis(axes: Axes, values: Iterable[float]) -> None:
    ticks = sorted(set(values))
    if ticks[0] > 0:
        axes.set_xscale("log")
    if len(ticks) <= _MOST_TICKS:
        axes.minorticks_off()
        labels = [
            np.format_float_scientific(x, 2, trim="-", exp_digits=1) if 0 < x < 0.1 else f"{x:g}"
            for x in ticks
        ]
        axes.set_xticks(ticks, labels)
    axes.margins(x=0.07)


@canvas.style()
def stability_map(runs: Runs, columns: str | None = None, rows: Sequence[str] | None = None) -> Plot:
    """Survivors out of n and their loss, with one setting across and, by default, all others down."""
    run_set = canvas.run_set_of(runs)
    columns = columns or run_set.map_columns
    if columns is None or not {columns, *(rows or [])} <= set(run_set.keys):
        raise RunError(
            f"A stability map takes settings that differ: {', '.join(run_set.keys) or 'none does'}."
        )
    rows = run_set.distinguishing(key for key in run_set.swept if key != columns) if rows is None else rows
    across, down, table = run_set.values[columns], run_set.by(rows), []
    names = [canvas.wrapped(part[0].title(rows), _LONGEST_NAME) for part in down]
    headings = [canvas.wrapped(run_set.names.get((columns, one), one), 15) for one in across]
    letters, lines = canvas.extent(names)
    size = (
        1.15 * len(across) + 0.075 * letters + 0.3,
        max(0.58, 0.16 * lines) * len(down) + 0.45 + 0.15 * canvas.extent(headings)[1],
    )
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    for y, part in enumerate(down):
        for entries in run_set.by([columns], part):
            x, cell = across.index(entries[0].settings[columns]), Cell.of(entries)
            axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, color=SURVIVAL[cell.share], lw=0))
            words = [f"loss {cell.loss:.3f}" if cell.loss is not None else "", _remark(cell)]
            axes.text(x, y - 0.12, cell.text, ha="center", weight="bold")
            axes.text(x, y - 0.04, "\n".join(filter(None, words)), ha="center", va="top", size=7)
            numbers = {name: getattr(cell, name) for name in ("learned", "judged", "loss", "others")}
            table.append(canvas.cell(entries[0], [*rows, columns]) | numbers)
    axes.set(xlim=(-0.5, len(across) - 0.5), ylim=(len(down) - 0.5, -0.5), frame_on=False)
    axes.set_xlabel(canvas.plain(columns))
    axes.set_xticks(range(len(across)), headings)
    axes.set_yticks(range(len(down)), names)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.set_title("Runs that learned")
    return Plot(figure, table)


def _remark(cell: Cell) -> str:
    """What a cell has room for: the other outcomes if they are few, and always the blow-ups."""
    return f"{cell.blown} after a blow-up" if cell.blown else cell.others if len(cell.others) < 22 else ""


@canvas.style()
def frontier(runs: Runs) -> Plot:
    """For each configuration, from the highest rate that learned to the lowest higher one that collapsed."""
    run_set = canvas.run_set_of(runs)
    if not (cells := run_set.frontier()):
        raise RunError("No configuration ran at several learning rates.")
    names = [canvas.wrapped(row.title, _LONGEST_NAME) for row in cells]
    letters, lines = canvas.extent(names)
    figure = Figure((4.6 + 0.075 * letters, (0.1 + 0.14 * lines) * len(cells) + 1), layout="constrained")
    axes = figure.subplots()
    looks: dict[str, dict[str, Any]] = {
        "tried": {"marker": ".", "markersize": 4},
        "highest that learned": {"marker": "o"},
        "lowest higher rate that collapsed": {"marker": "X", "markersize": 7},
    }
    table = []
    for y, row in enumerate(cells):
        learned, collapsed = row.bracket.learned, row.bracket.collapsed
        if learned and collapsed:
            axes.plot(
                [learned, collapsed], [y, y], color=row.colour, alpha=0.35, linewidth=5, solid_capstyle="butt"
            )
        tried = [entry.run.config[RATE] for entry in row.entries]
        for rates, colour, look in zip(
            [tried, [learned], [collapsed]], ["#9aa3af", row.colour, row.colour], looks.values(), strict=True
        ):
            rates = list(filter(None, rates))
            axes.add_line(Line2D(rates, [y] * len(rates), linestyle="", color=colour, **look))
        if learned and row.bracket.blew_up:
            axes.annotate(
                "after a blow-up", (learned, y), (0, 4), textcoords="offset points", ha="center", size=6.5
            )
        rates_found = {"highest_learned": learned, "lowest_collapsed": collapsed}
        table.append(
            {"configuration": row.label, **rates_found, "learned_after_blow_up": row.bracket.blew_up}
        )
    _swept_axis(axes, [entry.run.config[RATE] for row in cells for entry in row.entries])
    axes.autoscale_view()
    axes.set(xlabel=_AXIS_LABELS[RATE], ylim=(len(cells) - 0.5, -0.5))
    axes.set_yticks(range(len(cells)), names)
    handles = [Line2D([], [], linestyle="", color=SOFT, **look) for look in looks.values()]
    figure.legend(handles, looks, loc="outside upper right", ncols=3, handletextpad=0.1)
    return Plot(figure, table)
