"""The table and the figure of a coordinate check."""

import math

from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from normlab.comparisons.coord_check import FLAT, Series
from normlab.comparisons.factors import label, shown
from normlab.report.figures.canvas import Plot, plain, style
from normlab.report.tables import TextTable
from normlab.runs.columns import COORDINATES

READING = (
    "Each number is the slope of log(mean absolute value) against log(width or depth) at the last step. A slope "
    "of 0 means that the value keeps its size, and 1 that it grows in proportion to the model. A model is flat if "
    f"all slopes lie within {FLAT:g} of 0. The logits may shrink faster, because µP starts them at 1 / sqrt(width)."
)
_MOST_LINES = 10


def table(series: list[Series]) -> TextTable:
    keys = list(dict.fromkeys(key for one in series for key in one.settings))
    rows = [
        [
            *(shown(one.settings.get(key)) for key in keys),
            one.axis,
            *("-" if math.isnan(slope) else f"{slope:+.2f}" for slope in one.slopes.values()),
            one.verdict,
        ]
        for one in series
    ]
    return TextTable("Coordinate check", [*keys, "against", *COORDINATES, "verdict"], rows)


@style()
def figure(series: list[Series]) -> Plot:
    """A row for each series and a column for each quantity, with a line for each step."""
    canvas = Figure((2.6 * len(COORDINATES) + 0.6, 2.2 * len(series) + 0.2), layout="constrained")
    grid = canvas.subplots(len(series), len(COORDINATES), squeeze=False, sharey="col")
    last = int(series[0].means.index[-1][0])
    colours, rows = ScalarMappable(Normalize(0, last), colormaps["viridis_r"]), []
    for one, axes in zip(series, grid, strict=True):
        for panel, (name, column) in zip(axes, COORDINATES.items(), strict=True):
            by_step = one.means[name].unstack()
            for step, values in by_step.iloc[:: -math.ceil(last / _MOST_LINES)].iloc[::-1].iterrows():
                panel.plot(values.where(values > 0), "o-", markersize=3, color=colours.to_rgba(step))  # type: ignore[arg-type]
            slope = "" if math.isnan(one.slopes[name]) else f", slope {one.slopes[name]:+.2f}"
            panel.set(title=column.label + slope, xlabel=one.axis.capitalize(), xscale="log", yscale="log")
            panel.set_xticks(list(by_step.columns), map(str, by_step.columns))
            panel.minorticks_off()
        names = label(one.settings, list(one.settings)).replace(" ", "\n")
        axes[0].set_ylabel(plain(f"{names}\n{one.verdict.partition(':')[0]}".strip()))
        rows += [
            one.settings | {str(key): row[key] for key in row}
            for row in one.means.reset_index().to_dict("records")
        ]
    for panel in grid[0]:
        # At least a decade on each side, so that a flat line looks flat.
        low, high = panel.get_ylim()
        panel.set_ylim(min(low, math.sqrt(low * high) / 11), max(high, math.sqrt(low * high) * 11))
    canvas.colorbar(
        colours, ax=grid, label="Step", ticks=MaxNLocator(integer=True), aspect=20 * len(series), pad=0.01
    )
    canvas.suptitle("Mean absolute value over the first steps", x=0.01, ha="left", fontsize=10)
    return Plot(canvas, rows)
