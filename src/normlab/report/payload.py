"""The data that the page's scripts read: `facts` as JSON, whose arrays point into `numbers`."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import combinations_with_replacement
from typing import Any

from normlab.comparisons import Difference
from normlab.judge.formatting import printable
from normlab.report import palette, traces
from normlab.report.answers import AblationAnswer, answer
from normlab.report.findings import STATISTICS
from normlab.report.packing import Numbers, packed_json
from normlab.report.points import Cell, Point, bands, loss_points
from normlab.report.run_data import RunData
from normlab.report.run_set import Entry, RunSet
from normlab.report.summary import outcome_counts, ranking
from normlab.report.tables import named_tables
from normlab.runs import Run
from normlab.runs.columns import LAYERS, Column
from normlab.runs.grids import HEAT, NOT_FINITE, ZERO


def payload(
    run_set: RunSet,
    run_data: Mapping[Run, RunData],
    text: dict[str, list[str]],
    ablations: Mapping[str, AblationAnswer],
) -> dict[str, str]:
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
            name: {**_about(traces.about_layers(name, run_set.runs)), "sparse": traces.is_sparse(name)}
            for name in [*LAYERS, *sorted(grids - set(LAYERS))]
            if name in grids
        },
        "interventions": {name: meaning for name, (meaning, _) in traces.INTERVENTIONS.items()},
        "findingStatistics": STATISTICS,
        "ranking": [
            {"runs": [index[run] for run in group.runs], "text": words} for group, words in ranking(run_set)
        ],
        "differences": [_difference(run_set, one, index) for one in comparison.differences],
        "ablations": [{"id": _short(name), **asdict(one)} for name, one in ablations.items()],
        "tables": [
            {
                "name": name,
                "title": table.title,
                "header": table.header,
                "rows": table.rows,
                "bold": sorted(table.bold),
                "runs": [[index[run] for run in runs] for runs in table.runs],
            }
            for name, table in named_tables(comparison, run_set.names).items()
            if adds_to_the_runs or name == "differences"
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
        "points": [_point(point, index) for point in loss_points(run_set)],
        "bestRatePoints": [_point(point, index) for point in loss_points(run_set, best_rate=True)],
        "cells": _cells(run_set, index),
        "bands": {name: _bands(run_set, run_data, name, index, numbers) for name in sorted(curves)},
        "heat": HEAT,
        "notFinite": NOT_FINITE,
        "zero": ZERO,
    }
    return {"facts": packed_json(facts), "numbers": numbers.packed()}


def _ids(entries: list[Entry]) -> dict[Entry, str]:
    """Short names for the address, which hold when runs are added or their folder is moved."""
    uses = Counter(entry.run.name for entry in entries)
    names = {one: one.run.name if uses[one.run.name] == 1 else str(one.run.path) for one in entries}
    return {entry: _short(name) for entry, name in names.items()}


def _short(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:8]


def _difference(run_set: RunSet, one: Difference, index: Mapping[Run, int]) -> dict[str, Any]:
    runs = [index[run] for side in (one.group, one.against) for run in side.runs]
    return {**asdict(answer(one, run_set.names)), "isApart": one.is_apart, "runs": runs}


def _point(point: Point, index: Mapping[Run, int]) -> dict[str, Any]:
    return {
        "seeds": [index[entry.run] for entry in point.seeds],
        "covers": [index[entry.run] for entry in point.covers],
        "y": point.loss and point.loss.mean,
        "reach": point.loss and point.loss.half_width,
        "n": point.loss and point.loss.n,
        "rates": point.rates,
        "outcomes": outcome_counts(point.seeds),
        "diverged": point.diverged,
        "allLearned": point.all_learned,
        "isBestRate": point.is_best_rate,
    }


def _cells(run_set: RunSet, index: Mapping[Run, int]) -> dict[str, list[Any]]:
    """Of every map that the menus offer, by the numbers of their runs, as in "0,1,4"."""
    members = defaultdict(list)
    for keys in {*combinations_with_replacement(run_set.swept, 2), tuple(run_set.swept)}:
        for entry in run_set.entries:
            members[keys, entry.describe(keys)].append(entry)
    distinct = {",".join(str(index[entry.run]) for entry in some): some for some in members.values()}
    cells = {name: Cell.of(distinct[name]) for name in sorted(distinct)}
    return {name: [cell.text, cell.share, cell.loss, cell.others] for name, cell in cells.items()}


def _bands(
    run_set: RunSet, run_data: Mapping[Run, RunData], name: str, index: Mapping[Run, int], numbers: Numbers
) -> list[dict[str, Any]]:
    curves = {entry: curve for entry in run_set.entries if (curve := run_data[entry.run].curves.get(name))}
    return [
        {"seeds": [index[entry.run] for entry in band.seeds], "parts": _parts(band.curve, numbers)}
        for band in bands(run_set, curves)
        if len(band.seeds) > 1
    ]


def _parts(curve: traces.Trace, numbers: Numbers) -> list[tuple[int, int]]:
    return [numbers.add(part) for part in (curve.steps, curve.middle, curve.low, curve.high)]


def _about_curve(run_set: RunSet, name: str) -> Column:
    """normlab's definition does not hold for a number that other code computed."""
    is_logged = any(entry.run.summary.get("source") == "log" for entry in run_set.entries)
    if is_logged or (name in ("loss", "val_loss") and not run_set.comparison.is_in_nats):
        return replace(
            traces.about_curve(name, run_set.runs), definition="As the run's own code computed it."
        )
    return traces.about_curve(name, run_set.runs)


def _about(column: Column) -> dict[str, Any]:
    return {"label": column.label, "definition": column.definition, "log": column.log_scale}


def _run(run_set: RunSet, entry: Entry, data: RunData, numbers: Numbers) -> dict[str, Any]:
    return {
        **data.facts,
        "label": entry.label,
        "logName": entry.log_name,
        "group": entry.describe(run_set.swept),
        "settings": list(entry.settings.values()),
        "colour": entry.colour,
        "ended": entry.has_ended,
        "ending": entry.ending,
        "loss": entry.loss,
        "floor": entry.floor,
        "curves": {
            name: {
                "window": curve.window,
                "parts": _parts(curve, numbers),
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
