"""A run's history, thinned for drawing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from normlab.comparisons import ending
from normlab.judge import explain
from normlab.judge.record import Record, number
from normlab.runs import Run
from normlab.runs.columns import LAYER_DROP, LAYERS, METRICS, ROUTER, Column
from normlab.runs.grids import measured
from normlab.runs.thinning import window_starts

GAP = "gap"
LOSSES = ("loss", GAP, "val_loss")
CURVES = {
    "loss": METRICS["loss"],
    GAP: Column(
        "Loss minus floor",
        "Training loss minus the floor on the same batch. A negative value means that the model uses context.",
    ),
    **{name: column for name, column in METRICS.items() if name not in ("floor", "skipped")},
}
# These carry the noise of the batch. Any other column, a user's own included, is drawn as it was recorded.
SMOOTHED = ("loss", GAP, "grad_norm", "outer_grad_norm", "clip_factor", "log_z")
# The guards' columns: what a mark means, and the values at which the guard acted.
INTERVENTIONS: dict[str, tuple[str, Callable[[NDArray[Any]], NDArray[np.bool_]]]] = {
    "spike_skipped": ("step skipped as a spike", lambda skipped: skipped > 0),
    "zclip_factor": ("ZClip scaled the gradient", lambda factor: factor < 1),
    "qk_clipped_heads": ("QK-clip rescaled heads", lambda heads: heads > 0),
}
# With so many steps, a window's range is sure enough to hold the smoothed line.
_FULL_WINDOW = 8
_POINTS = 400


@dataclass(frozen=True)
class Trace:
    """One point for each window of steps that has a finite value."""

    steps: NDArray[Any]
    """The window's first step."""
    middle: NDArray[Any]
    """The windows' means, smoothed."""
    low: NDArray[Any]
    high: NDArray[Any]
    window: int


@dataclass(frozen=True)
class Marks:
    """The steps at which a guard acted: the first in each window, the curve's value there, and how many."""

    steps: NDArray[Any]
    values: NDArray[Any]
    counts: NDArray[Any]


@dataclass(frozen=True)
class Failure:
    kind: str
    step: int
    what: str
    """The finding that places the mark, else the kind."""
    text: str


def about_curve(name: str, runs: Iterable[Run]) -> Column:
    unknown = Column(name, "Recorded under this name; normlab has no definition of it.")
    return CURVES.get(name) or _defined_in(runs, name) or unknown


def about_layers(name: str, runs: Iterable[Run]) -> Column:
    return (
        LAYERS.get(name)
        or ROUTER.get(name)
        or _defined_in(runs, name)
        or Column(name, "Recorded for each layer under this name.")
    )


def _defined_in(runs: Iterable[Run], name: str) -> Column | None:
    """A user's own statistic brings its definition."""
    found: Iterable[Any] = (run.summary.get("statistics", {}).get(name) for run in runs)
    return next((Column(**fields) for fields in found if fields), None)


def is_sparse(name: str) -> bool:
    """Whether NaN in this per-layer column means "not measured". A method may report in some layers only."""
    return name in LAYER_DROP or name not in LAYERS


def curve_names(run: Run) -> list[str]:
    recorded = [name for table in run.tables if table.layers is None for name in table.columns]
    return [*CURVES, *(name for name in recorded if name not in CURVES and name not in METRICS)]


def curve(run: Run, name: str, points: int = _POINTS) -> Trace | None:
    return _thinned(run, *_series(run, name), points, smooth=name in SMOOTHED)


def layer_curve(run: Run, name: str, layer: int | None) -> Trace | None:
    """A per-layer column over time: in one layer, or for None the mean over the layers."""
    steps, values = measured(run, name)
    if layer is not None:
        values = values[:, layer : layer + 1 or None]
    counted = ~np.isnan(values) | (not is_sparse(name))
    with np.errstate(all="ignore"):
        return _thinned(run, steps, values.sum(1, where=counted) / counted.sum(1), _POINTS, smooth=False)


def interventions(run: Run, name: str, window: int) -> dict[str, Marks]:
    """Where to mark each guard that acted, on the curve of the loss or of the gap."""
    found = {}
    for column, (_, has_acted) in INTERVENTIONS.items():
        steps, values = run.series(column)
        if len(acted := steps[has_acted(values)]):
            starts = window_starts(acted, window)
            heights = np.interp(acted[starts], *_series(run, name))
            found[column] = Marks(acted[starts], heights, np.diff(starts, append=len(acted)))
    return found


def failure(run: Run) -> Failure | None:
    """Where to mark a run that diverged, stalled or crashed."""
    kind, last = ending(run), run.last_step
    if kind == "crashed":
        return Failure(kind, last, kind, f"crashed after step {last}")
    if kind not in ("stalled", "diverged"):
        return None
    causes: tuple[str, ...] = (
        ("non_finite", "exploding") if kind == "diverged" else ("vanishing", "token_collapse")
    )
    steps = {found["kind"]: int(found["step"]) for found in run.summary["findings"]}
    if kind == "diverged" and not steps.keys() & set(causes):
        # A loss that blows up and stays finite is an event, and no finding.
        causes = ("blow_up",)
        steps = {event.kind: event.step for event in explain(run).events}
    for cause in causes:
        if cause in steps:
            return Failure(kind, steps[cause], cause, f"{kind}: {cause} at step {steps[cause]}")
    return Failure(kind, last, kind, f"{kind} by step {last}")


def _thinned(run: Run, steps: NDArray[Any], values: NDArray[Any], points: int, smooth: bool) -> Trace | None:
    finite = np.isfinite(values)
    if not finite.any():
        return None
    # By the planned length, so that a seed that died early has its points where the others have theirs.
    planned = int(number(run.config.get("steps")) or 0)
    # Another tool's log may begin late in its run.
    window = -(-max(planned, int(steps[-1] - steps[0]) + 1) // points)
    starts = window_starts(steps, window)
    counts = np.add.reduceat(finite, starts, dtype=int)
    known, kept = np.where(finite, values, np.nan), counts > 0
    middle = np.add.reduceat(np.where(finite, values, 0), starts)[kept] / counts[kept]
    low, high = np.fmin.reduceat(known, starts)[kept], np.fmax.reduceat(known, starts)[kept]
    if smooth and (reach := len(middle) // 30):
        middle = _smoothed(middle, reach)
        # Smoothing would begin a lasting jump many windows early.
        middle = np.where(counts[kept] >= _FULL_WINDOW, np.clip(middle, low, high), middle)
    return Trace(steps[starts][kept], middle, low, high, window)


def _series(run: Run, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    if name != GAP:
        return run.series(name)
    record = Record(run)
    return record.steps, record.gaps()


def _smoothed(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """The mean of the middle half of each value's neighbours: a spike stays out of it, and in the band."""
    smooth, cut = values.copy(), (reach + 1) // 2
    smooth[reach:-reach] = np.sort(sliding_window_view(values, 2 * reach + 1))[:, cut:-cut].mean(axis=1)
    # Near the ends the window shrinks. Padding would count a value twice, and one side alone would lag.
    for near in range(1, reach):
        width, cut = 2 * near + 1, (near + 1) // 2
        smooth[[near, -1 - near]] = np.sort([values[:width], values[-width:]])[:, cut:-cut].mean(axis=1)
    return smooth
