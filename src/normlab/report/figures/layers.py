"""Per-layer statistics: against depth at one step, and as layer-by-step heat maps."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from numpy.typing import NDArray

from normlab.errors import RunError
from normlab.report import traces
from normlab.report.figures import canvas
from normlab.report.figures.canvas import Plot, Rows, Runs, Styles
from normlab.report.run_set import Entry, RunSet
from normlab.runs.grids import HEAT, NOT_FINITE, ZERO, measured
from normlab.runs.grids import grid as grid_of

Profiles = dict[Entry, tuple[int, NDArray[Any]]]
_HEAT_COLUMNS, _HEAT_ROWS = 150, 250


@canvas.style()
def against_depth(
    runs: Runs,
    columns: Sequence[str] = ("grad_norm", "stream_grad_norm"),
    step: int | None = None,
    split: str | None = None,
) -> Plot:
    """Columns of `run.layers` at the recorded step nearest to `step`, or at each run's last finite one.

    The line is the median over seeds, and the band their range. Depths that differ are drawn from 0 to 1.
    """
    run_set = canvas.run_set_of(runs)
    found = {name: profiles for name in columns if (profiles := profiles_of(run_set, name, step))}
    if not found:
        raise RunError(f"No run has {' or '.join(columns)} on record.")
    split = run_set.panel_key(split)
    parts, styles = canvas.split(run_set, split, run_set.entries), Styles(run_set, split)
    # With several panels for each statistic, each statistic is a row.
    layout: dict[str, Any] = {"across": len(parts), "sharey": "row"} if len(parts) > 1 else {}
    figure, axes = canvas.panels(len(found) * len(parts), **layout)
    rows, free = [], iter(axes)
    for name, profiles in found.items():
        for title, entries in parts:
            own = {entry: profiles[entry] for entry in entries if entry in profiles}
            rows += draw_profiles(panel := next(free), run_set, styles, name, own)
            panel.set_title(", ".join(filter(None, [title, when(own)])))
    styles.legend(figure)
    return Plot(figure, rows)


def profiles_of(run_set: RunSet, column: str, step: int | None) -> Profiles:
    profiles = {}
    for entry in run_set.entries:
        steps, values = measured(entry.run, column)
        finite = np.isfinite(values)
        whole = np.flatnonzero(finite.all(axis=1))
        if len(usable := whole if len(whole) else np.flatnonzero(finite.any(axis=1))):
            row = usable[-1] if step is None else usable[np.abs(steps[usable] - step).argmin()]
            profiles[entry] = int(steps[row]), values[row].copy()
    return profiles


def when(profiles: Profiles) -> str:
    steps = sorted({step for step, _ in profiles.values()})
    return "" if not steps else f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


def draw_profiles(axes: Axes, run_set: RunSet, styles: Styles, column: str, profiles: Profiles) -> Rows:
    about, depths = (
        traces.about_layers(column, run_set.runs),
        {len(values) for _, values in profiles.values()},
    )
    relative = len(depths) > 1
    log = about.log_scale and any((values > 0).any() for _, values in profiles.values())
    canvas.label_axes(
        axes, f"{'Relative depth' if relative else 'Layer'} (0: input side)", canvas.plain(about.label), log
    )
    axes.margins(x=0.02)
    if not relative:
        canvas.whole_ticks(axes.xaxis)
    for group in run_set.by(run_set.swept, profiles):
        for depth in sorted(depths & {len(profiles[entry][1]) for entry in group}):
            seeds = np.array([profiles[entry][1] for entry in group if len(profiles[entry][1]) == depth])
            layers = np.flatnonzero(np.isfinite(seeds).any(axis=0))
            x, seeds = layers / max(depth - 1, 1) if relative else layers, seeds[:, layers]
            line = styles.line(group[0])
            if len(seeds) > 1:
                styles.notes.append(
                    "Against depth: a line is the seeds' median, and its band spans lowest to highest."
                )
                axes.fill_between(
                    x, np.nanmin(seeds, 0), np.nanmax(seeds, 0), color=line["color"], alpha=0.15, lw=0
                )
            axes.plot(x, np.nanmedian(seeds, 0), marker="." if len(layers) <= 16 else "", **line)
            styles.zeros(axes, x[(seeds == 0).any(axis=0) & log], group[0])
    return [
        canvas.cell(entry, run_set.keys) | {"statistic": column, "step": step, "layer": layer, "value": value}
        for entry, (step, values) in profiles.items()
        for layer, value in enumerate(values.tolist())
    ]


@canvas.style()
def heat_maps(runs: Runs, column: str = "grad_norm", part: slice = slice(None)) -> Plot:
    """A layer-by-step map for each run, or for a part of them, on the colour scale of all.

    Red is not finite, and grey is 0 on a log scale.
    """
    run_set = canvas.run_set_of(runs)
    about = traces.about_layers(column, run_set.runs)
    grids = {
        entry: grid
        for entry in run_set.entries
        if (grid := grid_of(column, *measured(entry.run, column), _HEAT_COLUMNS))
    }
    drawn = list(grids.items())[part]
    if not drawn:
        raise RunError(f"No run has {column} on record.")
    known = np.concatenate([grid.values[np.isfinite(grid.values)] for grid in grids.values()])
    log = about.log_scale and bool((known > 0).any())
    has_zeros = log and bool((known == 0).any())
    known = known[known > 0] if log else np.append(known, [] if known.size else 0)
    scale = (colors.LogNorm if log else colors.Normalize)(known.min(), known.max())
    bad = "white" if traces.is_sparse(column) else NOT_FINITE
    shades = colors.LinearSegmentedColormap.from_list("heat", HEAT).with_extremes(bad=bad, under=ZERO)
    figure, axes = canvas.panels(len(drawn), across=4 if len(drawn) <= 16 else 6)
    last, rows = max(entry.run.last_step for entry in grids), []
    for panel, (entry, grid) in zip(axes, drawn, strict=True):
        depth = grid.values.shape[1]
        starts, values = grid.by_layer(_HEAT_ROWS, log)
        shown = np.where(values == 0, known.min() / 2, values) if log else values
        edges = np.append(starts, depth) - 0.5
        # Steps at which nothing was measured stay blank.
        gaps = np.flatnonzero(grid.starts[1:] > grid.ends[:-1]) + 1
        for block in np.split(np.arange(len(grid.steps)), gaps):
            x = np.append(grid.starts[block[0]], grid.ends[block]) + 0.5
            panel.pcolormesh(x, edges, shown[:, block], norm=scale, cmap=shades, rasterized=True)
        end = max(entry.run.last_step, grid.ends[-1])
        panel.set(
            xlabel="Step", ylabel="Layer", xlim=(0.5, (max(last, end) if end >= last / 4 else end) + 0.5)
        )
        panel.set_title(
            canvas.plain(textwrap.fill(f"{entry.title(run_set.keys) or entry.label}: {entry.ending}", 30)),
            size=8,
        )
        panel.grid(False)
        canvas.whole_ticks(panel.xaxis)
        canvas.whole_ticks(panel.yaxis)
        named, names = canvas.cell(entry, run_set.keys), [f"layer_{layer}" for layer in range(depth)]
        rows += [
            named | {"step": step} | dict(zip(names, row, strict=True))
            for step, row in zip(grid.steps.tolist(), grid.values.tolist(), strict=True)
        ]
    figure.colorbar(
        ScalarMappable(scale, shades),
        ax=axes,
        label=canvas.plain(about.label) + " (grey: 0)" * has_zeros,
        pad=0.015,
        shrink=min(1, 8 / len(axes)),
        aspect=25,
    )
    return Plot(figure, rows)
