"""Turn what a run's tables have gained into tagged scalars, the same for every logger."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.runs import Run
from normlab.runs.columns import LAYER_DROP
from normlab.runs.history import table_paths
from normlab.runs.table import Table
from normlab.runs.thinning import extremes, window_starts

Rows = list[tuple[int, dict[str, float]]]

# Loggers sort their groups by name, and these names put the loss first.
CURVES, MORE = "curves", "more"
_MAIN_CURVES = ("loss", "val_loss", "grad_norm")
LAYER_PREFIX = "layer_"
_OVERLAID_LAYERS = 8
# Two points a window stay within the 1,000 that TensorBoard shows before it samples at random.
_WINDOWS = 480
_WINDOW_OF_OPEN_ENDED_RUN = 10


class ScalarReader:
    def __init__(self, run: Run, after: int) -> None:
        self._folder, self._after = run.path, after
        # A live run may add tables.
        self._manifest = None if run.summary["status"] == "running" else run.summary.get("history")
        planned = run.config.get("steps")
        self._window = -(-planned // _WINDOWS) if planned else _WINDOW_OF_OPEN_ENDED_RUN
        self._tables: dict[Path, Table] = {}
        self._sent: dict[Path, int] = {}

    def take(self, everything: bool = False) -> Rows:
        """The rows not taken yet, by step.

        Unless `everything` is asked for, the newest window waits: its extremes are not known yet,
        and an evaluation may still join its last step.
        """
        for path in sorted(set(table_paths(self._folder, self._manifest).values()) - set(self._tables)):
            self._tables[path] = Table.open(path).in_order()
            self._sent[path] = self._tables[path].count_through(self._after)
        fresh = {path: table.read(self._sent[path]) for path, table in self._tables.items()}
        newest = max((int(records["step"][-1]) for records in fresh.values() if len(records)), default=0)
        horizon = newest if everything else (newest - 1) // self._window * self._window
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for path, records in fresh.items():
            records = records[records["step"] <= horizon]
            self._sent[path] += len(records)
            if len(records):
                self._add(rows, self._tables[path], records["step"], records["values"])
        return sorted(rows.items())

    def _add(
        self, rows: dict[int, dict[str, float]], table: Table, steps: NDArray[np.int64], values: NDArray[Any]
    ) -> None:
        if table.layers is None:
            tags, values = _curves(table.columns, values)
            keep = np.ones(values.shape, bool)
        else:
            tags, values = _overlays(table.columns, values)
            keep = extremes(values, window_starts(steps, self._window))
        for step, row, kept in zip(steps.tolist(), values.tolist(), keep.tolist(), strict=True):
            if any(kept):
                rows[step].update((tag, x) for tag, x, wanted in zip(tags, row, kept, strict=True) if wanted)


def _curves(columns: tuple[str, ...], values: NDArray[Any]) -> tuple[list[str], NDArray[Any]]:
    tags = [f"{CURVES if column in _MAIN_CURVES else MORE}/{column}" for column in columns]
    if "loss" not in columns or "floor" not in columns:
        return tags, values
    gaps = values[:, columns.index("loss")] - values[:, columns.index("floor")]
    return [*tags, f"{CURVES}/loss_minus_floor"], np.column_stack([values, gaps])


def _overlays(columns: tuple[str, ...], values: NDArray[Any]) -> tuple[list[str], NDArray[Any]]:
    """Evenly spaced layers, and three series that compare across depths and cover the layers left out."""
    wanted = [index for index, column in enumerate(columns) if column not in LAYER_DROP]
    layers = np.unique(np.linspace(0, values.shape[1] - 1, _OVERLAID_LAYERS).round().astype(int))
    names = [*(f"{layer:04d}" for layer in layers), "last", "max", "min"]
    parts = [values[:, layers], values[:, -1:], values.max(1, keepdims=True), values.min(1, keepdims=True)]
    tags = [f"{LAYER_PREFIX}{columns[index]}/{name}" for name in names for index in wanted]
    return tags, np.concatenate(parts, axis=1)[..., wanted].reshape(len(values), len(tags))
