"""A run's history, thinned for drawing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from normlab.compare import ending
from normlab.judge.record import number
from normlab.loggers.thinning import representatives, window_starts
from normlab.runs import Run
from normlab.runs.columns import LAYERS, METRICS, Column

GAP = "gap"
LOSSES = ("loss", GAP, "val_loss")
CURVES = {
    "loss": METRICS["loss"],
    GAP: Column(
        "Loss minus floor", "Training loss minus the floor on the same batch: under 0, context is being used."
    ),
    **{name: column for name, column in METRICS.items() if name not in ("floor", "skipped")},
}
# NaN in these means "not tried".
SPARSE = {"drop_loss_delta"}
UNSMOOTHED = ("lr", "val_loss", "model_update")


@dataclass(frozen=True)
class Curve:
    """One point for each window of steps that has a finite value."""

    steps: NDArray[Any]
    """The window's first step."""
    middle: NDArray[Any]
    """The windows' means, smoothed."""
    low: NDArray[Any]
    high: NDArray[Any]
    window: int


@dataclass(frozen=True)
class Grid:
    steps: NDArray[Any]
    """The step at which each row was measured."""
    edges: NDArray[Any]
    """Row i stands for the steps after edges[i], up to edges[i + 1]."""
    values: NDArray[Any]
    """[rows, layers]"""


@dataclass(frozen=True)
class Failure:
    kind: str
    step: int
    what: str
    """The finding that places the mark, else the kind."""
    text: str


def about_layers(name: str) -> Column:
    return LAYERS.get(name) or Column(name, "Recorded by another release of normlab.")


def curve(run: Run, name: str, points: int = 400) -> Curve | None:
    steps, values = _gaps(run) if name == GAP else run.series(name)
    finite = np.isfinite(values)
    if not finite.any():
        return None
    # By the planned length, so that a seed that died early has its points where the others have theirs.
    window = -(-max(int(number(run.config.get("steps")) or 0), int(steps[-1]), 1) // points)
    starts = window_starts(steps, window)
    counts = np.add.reduceat(finite, starts, dtype=int)
    known, kept = np.where(finite, values, np.nan), counts > 0
    middle = np.add.reduceat(np.where(finite, values, 0), starts)[kept] / counts[kept]
    if name not in UNSMOOTHED and (reach := len(middle) // 30):
        middle = _smoothed(middle, reach)
    low, high = np.fmin.reduceat(known, starts)[kept], np.fmax.reduceat(known, starts)[kept]
    return Curve(steps[starts][kept], middle, low, high, window)


def grid(name: str, steps: NDArray[Any], values: NDArray[Any], rows: int) -> Grid | None:
    """About so many rows of a per-layer column, the first step's among them."""
    if np.isnan(values).all():
        return None
    starts = window_starts(steps, -(-int(steps[-1]) // rows)) if len(steps) > rows else np.arange(len(steps))
    starts = np.union1d(starts, np.arange(min(2, len(steps))))
    kept = representatives(values, starts, about_layers(name).log_scale)
    return Grid(steps[kept], np.concatenate([[0], steps[starts[1:] - 1], steps[-1:]]), values[kept])


def skipped_steps(run: Run) -> NDArray[Any]:
    """The steps at which fp16 overflowed. Their gradients are not finite, and mean nothing."""
    steps, skipped = run.series("skipped")
    return steps[skipped > 0]


def failure(run: Run) -> Failure | None:
    """Where to mark a run that diverged, stalled or crashed."""
    kind, last = ending(run), run.last_step
    if kind == "crashed":
        return Failure(kind, last, kind, f"crashed after step {last}")
    if kind not in ("stalled", "diverged"):
        return None
    causes = ("non_finite", "exploding") if kind == "diverged" else ("vanishing", "token_collapse")
    steps = {found["kind"]: int(found["step"]) for found in run.summary["findings"]}
    for cause in causes:
        if cause in steps:
            return Failure(kind, steps[cause], cause, f"{kind}: {cause} at step {steps[cause]}")
    return Failure(kind, last, kind, f"{kind} by step {last}")


def _smoothed(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """The mean of the middle half of each value's neighbours: a spike stays out of it, and in the band."""
    padded = np.pad(np.pad(values, (reach, 0), "edge"), (0, reach), "reflect")
    near, cut = np.sort(sliding_window_view(padded, 2 * reach + 1)), reach // 2 + reach % 2
    # The first steps fall too steeply for smoothing, so it sets in gradually.
    weight = np.minimum(np.arange(len(values)) / reach, 1)
    return np.asarray(weight * near[:, cut:-cut].mean(axis=1) + (1 - weight) * values)


def _gaps(run: Run) -> tuple[NDArray[Any], NDArray[Any]]:
    (steps, losses), (floor_steps, floors) = run.series("loss"), run.series("floor")
    if not np.isfinite(floors).any():
        floor = number(run.summary.get("floor_loss"))
        return steps, losses - (np.nan if floor is None else floor)
    shared, ours, theirs = np.intersect1d(steps, floor_steps, assume_unique=True, return_indices=True)
    return shared, losses[ours] - floors[theirs]
