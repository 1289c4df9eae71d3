"""All that the page takes from one run on its own. This is the costly part, so --watch keeps it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from normlab.comparisons.factors import shown
from normlab.config.overrides import command
from normlab.judge import Explanation, explain
from normlab.judge.record import number
from normlab.judge.settings import own_overrides
from normlab.report import traces
from normlab.report.findings import STATISTICS, ShownFinding, findings_of
from normlab.report.packing import rounded
from normlab.report.summary import has_collapsed, why_undecided
from normlab.report.traces import GAP, Marks, Trace
from normlab.runs import Run
from normlab.runs.columns import LAYERS
from normlab.runs.grids import LayerGrid, grid, skipped_steps
from normlab.runs.units import per_step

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
    shares = max([len(LAYERS), *(len(run.layer_columns) for run in runs)]) + len(_MAIN_STATISTICS) * (
        _MAIN_SHARE - 1
    )
    return max(
        rows for rows in _ROW_CHOICES if rows == _ROW_CHOICES[0] or rows * shares * layers <= _MOST_CELLS
    )


@dataclass(frozen=True)
class RunData:
    explanation: Explanation
    facts: dict[str, Any]
    curves: dict[str, Trace]
    interventions: dict[str, dict[str, Marks]]
    """By curve and by guard."""
    grids: dict[str, LayerGrid]

    @classmethod
    def of(cls, run: Run, rows: int) -> Self:
        explanation, curves = explain(run), _curves(run, rows)
        found = findings_of(run, explanation)
        marks = {
            name: traces.interventions(run, name, curves[name].window)
            for name in ("loss", GAP)
            if name in curves
        }
        return cls(explanation, _facts(run, explanation, found), curves, marks, _grids(run, rows, found))


def _facts(run: Run, explanation: Explanation, findings: list[ShownFinding]) -> dict[str, Any]:
    summary, failure, overrides = run.summary, traces.failure(run), own_overrides(run)
    return {
        "name": run.name,
        "path": str(run.path),
        "status": str(summary["status"]),
        "outcome": str(summary["outcome"]),
        "reason": str(summary.get("error") or summary.get("reason") or ""),
        "whyUndecided": why_undecided(run),
        "hasCollapsed": has_collapsed(run),
        "firstStep": next(iter(run.series("loss")[0][:1].tolist()), 0),
        "steps": run.last_step,
        "planned": number(run.config.get("steps")),
        "stacks": [[name, layers[0]] for name, layers in summary.get("stacks", {}).items()],
        "expertLoads": list(summary.get("expert_loads", {}).items()),
        "perStep": per_step(run),
        "lr": number(run.config.get("lr")),
        "firstLoss": number(next(iter(run.series("loss")[1].tolist()), None)),
        "findings": [
            {
                "kind": found.kind,
                "step": found.step,
                "firstLayers": found.first_layers,
                "text": found.text,
                "evidence": found.evidence,
            }
            for found in findings
        ],
        "failure": failure and asdict(failure),
        "headline": explanation.headline,
        "call": explanation.call and {"words": explanation.call.words, "text": explanation.call.text},
        "notes": explanation.notes,
        "events": [[event.title, event.text] for event in explanation.events],
        "suggestions": [[one.title, one.reason, one.command] for one in explanation.suggestions],
        "command": None if overrides is None else command(overrides),
        "config": [
            [str(key), "null" if value is None else shown(value)] for key, value in run.config.items()
        ],
    }


def _curves(run: Run, rows: int) -> dict[str, Trace]:
    points = 400 if rows > _ROW_CHOICES[3] else 200
    found = {name: traces.curve(run, name, points) for name in traces.curve_names(run)}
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


def _grids(run: Run, rows: int, findings: list[ShownFinding]) -> dict[str, LayerGrid]:
    grids, skipped = {}, skipped_steps(run)
    # Table by table: `run.grid` would read the file again for each column.
    for table in (table for table in run.tables if table.layers):
        records = table.read()
        records = records[~np.isin(records["step"], skipped)]
        for name, values in zip(table.columns, np.moveaxis(records["values"], -1, 0), strict=True):
            most = min(rows * _MAIN_SHARE, _ROW_CHOICES[-1]) if name in _MAIN_STATISTICS else rows
            keep = [
                one.step for one in findings if name in (*_MAIN_STATISTICS, *STATISTICS.get(one.kind, ()))
            ]
            if found := grid(name, records["step"], np.ascontiguousarray(values), most, keep):
                bits = _LOG_BITS if traces.about_layers(name, [run]).log_scale else _LINEAR_BITS
                grids[name] = replace(found, values=rounded(found.values, bits))
    return grids
