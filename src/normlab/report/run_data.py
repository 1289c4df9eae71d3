"""All that the page takes from one run on its own. This is the costly part, so --watch keeps it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from normlab.compare.factors import shown
from normlab.config.overrides import command
from normlab.judge import Explanation, explain, name_layers
from normlab.judge.record import number
from normlab.judge.suggestions import own_overrides
from normlab.report import traces
from normlab.report.packing import rounded
from normlab.report.traces import Curve, Grid
from normlab.runs import Run
from normlab.runs.columns import LAYERS

# So many per-layer values make about 10 MB of page.
_MOST_CELLS = 5_600_000
_ROW_CHOICES = (8, 12, 16, 24, 32, 48, 72, 100, 150)
_MAIN_STATISTICS = ("grad_norm", "stream_grad_norm", "stream_rms")
_MAIN_SHARE = 4
# Enough for the two digits that the page shows on a log scale, and the three on a linear one.
_LOG_BITS, _LINEAR_BITS = 7, 12


def rows_for(runs: list[Run]) -> int:
    """How many steps of each lesser statistic the page can afford. The main ones get four times as many."""
    layers = sum(max((table.layers or 0 for table in run.tables), default=0) for run in runs)
    shares = len(LAYERS) + len(_MAIN_STATISTICS) * (_MAIN_SHARE - 1)
    return max(
        rows for rows in _ROW_CHOICES if rows == _ROW_CHOICES[0] or rows * shares * layers <= _MOST_CELLS
    )


@dataclass(frozen=True)
class RunData:
    explanation: Explanation
    facts: dict[str, Any]
    curves: dict[str, Curve]
    grids: dict[str, Grid]

    @classmethod
    def of(cls, run: Run, rows: int) -> Self:
        explanation = explain(run)
        return cls(explanation, _facts(run, explanation), _curves(run, rows), _grids(run, rows))


def _facts(run: Run, explanation: Explanation) -> dict[str, Any]:
    summary, failure, overrides = run.summary, traces.failure(run), own_overrides(run)
    return {
        "name": run.name,
        "path": str(run.path),
        "status": str(summary["status"]),
        "outcome": str(summary["outcome"]),
        "reason": str(summary.get("error") or summary.get("reason") or ""),
        "steps": run.last_step,
        "planned": number(run.config.get("steps")),
        "lr": number(run.config.get("lr")),
        "depth": number(run.config.get("depth")),
        "firstLoss": number(next(iter(run.series("loss")[1].tolist()), None)),
        "findings": [
            {
                "kind": str(found["kind"]),
                "step": int(found["step"]),
                "layers": name_layers(found["layers"]),
                "evidence": str(found["evidence"]),
            }
            for found in summary["findings"]
        ],
        "failure": failure and asdict(failure),
        "headline": explanation.headline,
        "notes": explanation.notes,
        "events": [[event.title, event.text] for event in explanation.events],
        "suggestions": [[one.title, one.reason, one.command] for one in explanation.suggestions],
        "command": None if overrides is None else command(overrides),
        "config": [
            [str(key), "null" if value is None else shown(value)] for key, value in run.config.items()
        ],
    }


def _curves(run: Run, rows: int) -> dict[str, Curve]:
    points = 400 if rows > _ROW_CHOICES[3] else 200
    found = {name: traces.curve(run, name, points) for name in traces.CURVES}
    return {
        name: replace(
            curve,
            middle=rounded(curve.middle, _LINEAR_BITS),
            low=rounded(curve.low, _LINEAR_BITS),
            high=rounded(curve.high, _LINEAR_BITS),
        )
        for name, curve in found.items()
        if curve
    }


def _grids(run: Run, rows: int) -> dict[str, Grid]:
    grids, skipped = {}, traces.skipped_steps(run)
    # Table by table: `run.grid` would read the file again for each column.
    for table in (table for table in run.tables if table.layers):
        records = table.read()
        records = records[~np.isin(records["step"], skipped)]
        for name, values in zip(table.columns, np.moveaxis(records["values"], -1, 0), strict=True):
            most = min(rows * _MAIN_SHARE, _ROW_CHOICES[-1]) if name in _MAIN_STATISTICS else rows
            if grid := traces.grid(name, records["step"], np.ascontiguousarray(values), most):
                bits = _LOG_BITS if traces.about_layers(name).log_scale else _LINEAR_BITS
                grids[name] = replace(grid, values=rounded(grid.values, bits))
    return grids
