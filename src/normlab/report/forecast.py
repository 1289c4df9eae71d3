"""The table, the remarks and the figure of a forecast."""

import textwrap
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from normlab.comparisons.depth_series import RateRange, best_rate, depth_of, highest_rate
from normlab.comparisons.factors import SEED
from normlab.comparisons.forecast import Forecast, by_depth
from normlab.report.figures import canvas
from normlab.report.figures.canvas import SOFT, Plot, Rows
from normlab.report.palette import COLOURS
from normlab.report.tables import TextTable

READING = (
    "The highest rate is the edge between the rates that learn and those that fail, so train under it. A forecast "
    "holds for the steps, width and text of the searches. It is a rule of thumb: the deepest search's rate, divided by "
    "the square root of the ratio of the depths. docs/forecast.md says how well forecasts have held."
)
# results/forecast scores the forecast at this multiple of the deepest search.
_SCORED_REACH = 4
_HIGHEST, _BEST = "highest rate that learns", "best rate"
_COLOURS = {_HIGHEST: COLOURS[1], _BEST: COLOURS[0]}


def table(forecasts: list[Forecast]) -> TextTable:
    labelled = any(found.series.label for found in forecasts)
    rows = [
        [
            *[found.series.label] * labelled,
            ", ".join(dict.fromkeys(str(depth_of(cell)) for cell in found.cells)),
            str(found.highest or "no rate will learn"),
            str(found.best or "-"),
        ]
        for found in forecasts
    ]
    title = f"Forecast for depth {forecasts[0].depth}, with ranges"
    return TextTable(title, [*["configuration"] * labelled, "from depths", _HIGHEST, _BEST], rows)


def remarks(found: Forecast) -> Iterator[str]:
    if found.series.label:
        yield f"{found.series.label}:"
    yield from found.notes
    if found.highest and found.too_slow and found.highest.low <= found.too_slow:
        yield f"The window of rates may close: {found.too_slow:g} was already too low to learn in these steps."
    if found.highest and "parametrization.base_depth" in found.series.settings:
        yield "The parametrisation lowers some rates with depth, so lr may need to fall less. That has not been scored."
    if found.highest and (reach := found.depth / depth_of(found.cells[-1])) > _SCORED_REACH:
        yield f"This is {reach:.3g} times the deepest search. Forecasts were scored only up to {_SCORED_REACH} times."
    if found.to_locate_best:
        yield "The best rate is left out, as a search did best at the lowest rate that it tried. Go lower:"
        yield from (f"  {command}" for command in found.to_locate_best)
    for cell in found.held_out:
        fails = f"fails at {cell.fails:g}" if cell.fails else "no higher rate was tried"
        result = (
            f"learns at {cell.learned:g}{' after a blow-up' * cell.blew_up}, {fails}; best at {cell.best:g}"
            if cell.learned
            else "no rate learned"
        )
        yield f"Measured at depth {found.depth} with seed {cell.settings[SEED]}, and not used here: {result}."
    if found.highest:
        low, high = found.highest.low, found.highest.high
        yield f"To test it (of these rates {high:.2g} should be too high, and {low:.2g} should not be):"
    else:
        yield "To test it:"
    yield f"  {found.test}"


@canvas.style()
def figure(forecasts: list[Forecast]) -> Plot:
    """A panel for each forecast: every run, both rates, and their ranges."""
    whole, axes = canvas.panels(len(forecasts))
    rows, handles = [], dict[str, Any]()
    for panel, found in zip(axes, forecasts, strict=True):
        _draw_runs(panel, found)
        for name, measure, rate in ((_HIGHEST, highest_rate, found.highest), (_BEST, best_rate, found.best)):
            if rate:
                _draw_rate(panel, name, by_depth(found.cells, measure), found.depth, rate)
        if found.too_slow:
            panel.axhline(found.too_slow, color=SOFT, linewidth=0.8, linestyle=":", label="too low to learn")
        depths = sorted({found.depth, *map(depth_of, found.cells)})
        title = [
            *textwrap.wrap(found.series.label, 26),
            *[f"No rate will learn at {found.depth}"] * (not found.highest),
        ]
        panel.set(title=canvas.plain("\n".join(title)), yscale="log")
        canvas.log_ticks(panel, depths)
        panel.set_xlim(depths[0] / 1.2, depths[-1] * 1.25)
        low, high = panel.get_ylim()
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1e3 * low else (1,)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(NullFormatter())
        canvas.label_axes(panel, "Depth (layers)", "Learning rate", False)
        handles |= {name: handle for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)}
        rows += _rows(found)
    whole.legend(handles.values(), handles, loc="outside upper center", ncols=3 if len(axes) < 3 else 5)
    whole.supxlabel("Dashed lines are forecasts, and bands their ranges.", size=8, color=SOFT)
    return Plot(whole, rows)


def _draw_runs(panel: Axes, found: Forecast) -> None:
    runs = [run for cell in (*found.cells, *found.held_out) for run in cell.runs]
    for learned, marker, name in ((True, "o", "learned"), (False, "x", "did not learn")):
        shown = [run.config for run in runs if (run.summary["outcome"] == "learned") == learned]
        depths, rates = ([config[key] for config in shown] for key in ("depth", "lr"))
        panel.plot(depths, rates, marker, markersize=3.5, color=SOFT, label=name, zorder=3)


def _draw_rate(panel: Axes, name: str, measured: dict[int, RateRange], depth: int, rate: RateRange) -> None:
    colour, last, beyond = _COLOURS[name], measured[max(measured)], [max(measured), depth]
    panel.plot(list(measured), [one.value for one in measured.values()], color=colour, label=name)
    panel.plot(beyond, [last.value, rate.value], "--D", markevery=[1], markersize=4, color=colour)
    panel.fill_between(
        beyond, [last.low, rate.low], [last.high, rate.high], color=colour, alpha=0.12, linewidth=0
    )


def _rows(found: Forecast) -> Rows:
    def row(quantity: str, kind: str, depth: int, rate: Any) -> dict[str, Any]:
        names = {"configuration": found.series.label, "quantity": quantity, "kind": kind, "depth": depth}
        return names | {"lr": rate and rate.value, "low": rate and rate.low, "high": rate and rate.high}

    rows = [
        row(_HIGHEST, "measured" if cell.learned else "no rate learned", depth_of(cell), highest_rate(cell))
        for cell in found.cells
    ]
    rows += [
        row(_BEST, "measured", depth_of(cell), rate) for cell in found.cells if (rate := best_rate(cell))
    ]
    rows.append(
        row(_HIGHEST, "forecast" if found.highest else "no rate will learn", found.depth, found.highest)
    )
    return rows + [row(_BEST, "forecast", found.depth, found.best)] * bool(found.best)
