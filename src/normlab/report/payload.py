"""The data that the page's scripts read: `facts` as JSON, whose arrays point into `numbers`."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from normlab.comparisons import Group, t_quantile
from normlab.judge.formatting import printable
from normlab.report import palette, traces
from normlab.report.findings import STATISTICS
from normlab.report.packing import Numbers, packed_json
from normlab.report.run_data import RunData
from normlab.report.run_set import Entry, RunSet
from normlab.report.summary import describe_loss
from normlab.report.tables import comparison_tables
from normlab.runs import Run
from normlab.runs.columns import LAYERS, Column


def payload(run_set: RunSet, run_data: Mapping[Run, RunData], text: dict[str, list[str]]) -> dict[str, str]:
    numbers, entries, comparison = Numbers(), run_set.entries, run_set.comparison
    index, ids = {entry.run: at for at, entry in enumerate(entries)}, _ids(entries)
    curves = {name for data in run_data.values() for name in data.curves}
    grids = {name for data in run_data.values() for name in data.grids}
    colours = {palette.INK, *(entry.colour for entry in entries)}
    colours |= {colour for of_key in run_set.colours.values() for colour in of_key.values()}
    adds_to_the_runs = len(comparison.groups) < len(entries) or comparison.rates or comparison.baseline
    facts = {
        **text,
        "runs": [
            {"id": ids[entry], **_run(run_set, entry, run_data[entry.run], numbers)} for entry in entries
        ],
        "keys": run_set.keys,
        "values": [run_set.values[key] for key in run_set.keys],
        "names": [[key, printable(value), printable(name)] for (key, value), name in run_set.names.items()],
        "colours": [[run_set.colours[key][one] for one in run_set.values[key]] for key in run_set.swept],
        "onDark": {colour: palette.on_dark(colour) for colour in sorted(colours)},
        "ink": palette.INK,
        "colourKey": run_set.colour_key,
        "splitKey": run_set.split_key(),
        "mapColumns": run_set.map_columns,
        "lossLabel": run_set.loss_label,
        "curves": {
            name: {**_about(_about_curve(run_set, name)), "smoothed": name in traces.SMOOTHED}
            for name in [*traces.CURVES, *sorted(curves - set(traces.CURVES))]
            if name in curves
        },
        "statistics": {
            name: {**_about(traces.about_layers(name)), "sparse": traces.is_sparse(name)}
            for name in [*LAYERS, *sorted(grids - set(LAYERS))]
            if name in grids
        },
        "interventions": {name: meaning for name, (meaning, _) in traces.INTERVENTIONS.items()},
        "findingStatistics": STATISTICS,
        "groups": [
            {
                "runs": [index[run] for run in group.runs],
                "rank": group.capped_loss if group.losses else None,
                "text": f"{group.label}: {describe_loss(run_set, group)}",
            }
            for group in comparison.groups
        ],
        "tables": [
            {
                "title": table.title,
                "header": table.header,
                "rows": table.rows,
                "bold": sorted(table.bold),
                "runs": [[index[run] for run in runs] for runs in table.runs],
            }
            for table in (comparison_tables(comparison, run_set.names) if adds_to_the_runs else [])
        ],
        "frontier": [
            {
                "label": row.title,
                "colour": row.colour,
                "learned": row.bracket.learned,
                "collapsed": row.bracket.collapsed,
                "text": row.bracket.describe(),
                "runs": [index[entry.run] for entry in row.entries],
            }
            for row in run_set.frontier()
        ],
        # By the number of seeds, from two.
        "tQuantiles": [
            t_quantile(degrees)
            for degrees in range(1, max((len(group.runs) for group in comparison.groups), default=0))
        ],
        "heat": palette.HEAT,
        "notFinite": palette.NOT_FINITE,
    }
    return {"facts": packed_json(facts), "numbers": numbers.packed()}


def _ids(entries: list[Entry]) -> dict[Entry, str]:
    """Short names for the address, which hold when runs are added or their folder is moved."""
    uses = Counter(entry.run.name for entry in entries)
    names = {one: one.run.name if uses[one.run.name] == 1 else str(one.run.path) for one in entries}
    return {entry: hashlib.sha256(ascii(name).encode()).hexdigest()[:8] for entry, name in names.items()}


def _about_curve(run_set: RunSet, name: str) -> Column:
    """normlab's definition does not hold for a number that other code computed."""
    is_logged = any(entry.run.summary.get("source") == "log" for entry in run_set.entries)
    if is_logged or (name in ("loss", "val_loss") and not run_set.comparison.is_in_nats):
        return replace(traces.about_curve(name), definition="As the run's own code computed it.")
    return traces.about_curve(name)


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
        "ending": entry.ending,
        "loss": entry.loss,
        "cappedLoss": Group({}, [entry.run], run_set.comparison.metric).capped_loss,
        "floor": entry.floor,
        "curves": {
            name: {
                "window": curve.window,
                "parts": [numbers.add(part) for part in (curve.steps, curve.middle, curve.low, curve.high)],
                "interventions": {
                    guard: [numbers.add(part) for part in (marks.steps, marks.values, marks.counts)]
                    for guard, marks in data.interventions.get(name, {}).items()
                },
            }
            for name, curve in data.curves.items()
        },
        "grids": {
            name: [numbers.add(part) for part in (grid.steps, grid.starts, grid.ends, grid.values)]
            for name, grid in data.grids.items()
        },
    }
