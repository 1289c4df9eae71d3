"""The table and the figure of a scan. Seeds are shown as their median, and in the figure with their range."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from normlab.comparisons.factors import label, shown
from normlab.report.figures.canvas import SOFT, Plot, log_ticks, panels, plain, style
from normlab.report.palette import colours_of
from normlab.report.tables import TextTable
from normlab.runs.columns import LAYERS, SCAN, SCAN_PROFILE
from normlab.runs.labels import ALTERED

# The rest are in the figure and the CSV, so that the table fits a terminal.
_HEADERS = {
    "stream_growth": "stream growth",
    "token_similarity": "token similarity",
    "last_ffn_out_grad_norm": "last FFN grad",
    "first_to_last_grad": "first/last grad",
    "last_query_grad_norm": "last query grad",
    "adam_update": "Adam update",
    "sgd_matrix_update": "SGD update, matrices",
}
READING = (
    "Token similarity near 1 and a tiny query gradient mean that the tokens have collapsed. The updates are the "
    "RMS change of the final hidden state after one step at the full lr, to first order: at 1, that step would "
    "change it by about its own size."
)
_DASHES = ("-", "--", ":", "-.")


def table(frame: pd.DataFrame) -> TextTable:
    keys = [*_method_keys(frame), "depth"]
    rows = [
        [*map(shown, settings.values()), *(_number(np.median(seeds[name])) for name in _HEADERS)]
        for _, method in _split(frame, keys[:-1])
        for settings, seeds in _split(method, keys)
    ]
    count = frame["seed"].nunique()
    title = "At initialisation" + (f", median of {count} seeds" if count > 1 else "")
    return TextTable(title, [*keys, *_HEADERS.values()], rows)


@style()
def figure(frame: pd.DataFrame) -> Plot:
    """Each statistic against depth, and the gradient profile at up to three depths."""
    keys, depths = _method_keys(frame), sorted(set(frame["depth"]))
    profiled = list(dict.fromkeys([depths[0], depths[len(depths) // 2], depths[-1]]))
    canvas, axes = panels(len(SCAN) + len(profiled))
    handles = {}
    for settings, method, look in _looks(frame, keys):
        handles[plain(label(settings, keys))] = Line2D([], [], **look)
        by_depth = list(_split(method.sort_values("depth"), ["depth"]))
        for panel, name in zip(axes, SCAN, strict=False):
            x, values = [at["depth"] for at, _ in by_depth], [seeds[name] for _, seeds in by_depth]
            _draw(panel, x, values, SCAN[name].log_scale, marker="o", markersize=3.5, **look)
        for at, seeds in by_depth:
            if at["depth"] in profiled:
                panel, values = (
                    axes[len(SCAN) + profiled.index(at["depth"])],
                    list(np.array(seeds[SCAN_PROFILE].tolist()).T),
                )
                _draw(
                    panel,
                    list(range(at["depth"])),
                    values,
                    True,
                    marker="." if at["depth"] < 3 else "",
                    **look,
                )

    for panel, column in zip(axes, SCAN.values(), strict=False):
        panel.set(title=column.label, xlabel="Depth")
        log_ticks(panel, depths[:: math.ceil(len(depths) / 6)])
        _scale(panel, column.log_scale)
    for panel, depth in zip(axes[len(SCAN) :], profiled, strict=True):
        panel.set(title=f"{LAYERS['grad_norm'].label} at depth {depth}", xlabel="Layer")
        panel.locator_params("x", integer=True)
        _scale(panel, log=True)
    if (seeds_run := frame["seed"].nunique()) > 1:
        handles[f"lowest to highest of {seeds_run} seeds; line: median"] = Line2D(
            [], [], color=SOFT, alpha=0.2, lw=7
        )
    across = max(1, min(len(handles), int(175 / (max(map(len, handles)) + 8))))
    canvas.legend(handles.values(), list(handles), loc="outside upper center", ncols=across)
    rows = frame.assign(**{SCAN_PROFILE: [" ".join(f"{x:.6g}" for x in row) for row in frame[SCAN_PROFILE]]})
    return Plot(canvas, [{str(key): value for key, value in row.items()} for row in rows.to_dict("records")])


def _method_keys(frame: pd.DataFrame) -> list[str]:
    keys = [key for key in frame.columns if key not in (*SCAN, SCAN_PROFILE, "depth", "seed", ALTERED)]
    varying = [key for key in keys if frame[key].nunique(dropna=False) > 1]
    return (varying or keys[:1]) + [ALTERED] * (ALTERED in frame)


def _split(frame: pd.DataFrame, keys: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for values, part in frame.groupby(keys, sort=False, dropna=False):
        known = pd.Series(values, keys, dtype=object)
        yield dict(zip(keys, known.where(known.notna(), None), strict=True)), part


def _looks(
    frame: pd.DataFrame, keys: list[str]
) -> Iterator[tuple[dict[str, Any], pd.DataFrame, dict[str, Any]]]:
    """The first key takes the colour and the others the dash; with too many of those, each line has a colour."""
    methods = list(_split(frame, keys))
    variants = list(dict.fromkeys(label(settings, keys[1:]) for settings, _ in methods))
    dashed = len(variants) <= len(_DASHES)
    names = [shown(settings[keys[0]]) if dashed else label(settings, keys) for settings, _ in methods]
    colours = colours_of(keys[0] if dashed else "", list(dict.fromkeys(names)))
    for index, ((settings, method), name) in enumerate(zip(methods, names, strict=True)):
        dash = variants.index(label(settings, keys[1:])) if dashed and keys[1:] else index // 8 % len(_DASHES)
        yield settings, method, {"color": colours[name], "linestyle": _DASHES[dash]}


def _draw(axes: Axes, x: list[int], seeds: list[Any], log: bool, **look: Any) -> None:
    """`seeds` holds the values at each x. What the axis cannot show is a gap, and the table says what it was."""
    summary = np.array([(np.min(values), np.median(values), np.max(values)) for values in seeds])
    low, middle, high = np.where(np.isfinite(summary) & ((summary > 0) | (not log)), summary, np.nan).T
    axes.plot(x, middle, **look)
    if (low < high).any():
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)


def _scale(axes: Axes, log: bool) -> None:
    drawn = np.concatenate([np.asarray(line.get_ydata()) for line in axes.lines])
    if np.isnan(drawn).all():
        axes.text(0.5, 0.5, "zero or not finite", color=SOFT, ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    elif not log:
        axes.set_ylim(0, 1.05)
    else:
        axes.set_yscale("log")
        if np.nanmax(drawn) < 30 * np.nanmin(drawn):
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        # At least a decade, so that a flat line looks flat.
        centre, (low, high) = math.sqrt(np.nanmin(drawn) * np.nanmax(drawn)), axes.get_ylim()
        axes.set_ylim(min(low, centre / 3.5), max(high, centre * 3.5))


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3g}"
