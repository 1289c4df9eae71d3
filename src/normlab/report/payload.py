"""The data that the page's scripts read: `facts` as JSON, whose arrays point into `numbers`."""

from collections.abc import Mapping
from typing import Any

from normlab.report import palette
from normlab.report.packing import Numbers, packed_json
from normlab.report.run_data import RunData
from normlab.report.run_set import Entry, RunSet
from normlab.report.traces import CURVES, SPARSE, about_layers
from normlab.runs import Run
from normlab.runs.columns import LAYERS, Column


def payload(run_set: RunSet, run_data: Mapping[Run, RunData], refresh: float | None) -> dict[str, str]:
    numbers = Numbers()
    curves = {name for data in run_data.values() for name in data.curves}
    grids = {name for data in run_data.values() for name in data.grids}
    facts = {
        "runs": [_run(run_set, entry, run_data[entry.run], numbers) for entry in run_set.entries],
        "keys": run_set.keys,
        "values": [run_set.values[key] for key in run_set.keys],
        "colourKey": run_set.colour_key,
        "colourKeys": run_set.colour_keys,
        "splitKey": run_set.split_key(),
        "splitBesides": {key: run_set.split_key(besides=key) for key in ("lr", "depth")},
        "mapColumns": run_set.map_columns,
        "lossLabel": run_set.loss_label,
        "curves": {name: _about(column) for name, column in CURVES.items() if name in curves},
        "statistics": {
            name: {**_about(about_layers(name)), "sparse": name in SPARSE}
            for name in [*LAYERS, *sorted(grids - set(LAYERS))]
            if name in grids
        },
        "frontier": [
            {
                "label": row.label,
                "colour": row.colour,
                "learned": row.bracket.learned,
                "collapsed": row.bracket.collapsed,
                "text": row.bracket.describe(),
                "runs": [run_set.entries.index(entry) for entry in row.entries],
            }
            for row in run_set.frontier()
        ],
        "heat": palette.HEAT,
        "notFinite": palette.NOT_FINITE,
        "survival": palette.SURVIVAL,
        "refresh": refresh,
    }
    return {"facts": packed_json(facts), "numbers": numbers.packed()}


def _about(column: Column) -> dict[str, Any]:
    return {"label": column.label, "definition": column.definition, "log": column.log_scale}


def _run(run_set: RunSet, entry: Entry, data: RunData, numbers: Numbers) -> dict[str, Any]:
    return {
        **data.facts,
        "label": entry.label,
        "group": entry.describe(run_set.swept),
        "settings": list(entry.settings.values()),
        "colour": entry.colour,
        "ended": entry.ending not in ("crashed", "unfinished"),
        "loss": entry.loss,
        "floor": entry.floor,
        "curves": {
            name: {
                "window": curve.window,
                "parts": [numbers.add(part) for part in (curve.steps, curve.middle, curve.low, curve.high)],
            }
            for name, curve in data.curves.items()
        },
        "grids": {
            name: [numbers.add(part) for part in (grid.steps, grid.edges, grid.values)]
            for name, grid in data.grids.items()
        },
    }
