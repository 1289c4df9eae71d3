"""The data that the page's scripts read: `facts` as JSON, whose arrays point into `numbers`."""

from collections.abc import Mapping
from typing import Any

from normlab.report import palette
from normlab.report.digest import Digest
from normlab.report.lineup import Entry, Lineup
from normlab.report.packing import Numbers, packed_json
from normlab.report.traces import CURVES, SPARSE, about_layers
from normlab.runs import Run
from normlab.runs.columns import LAYERS, Column


def payload(lineup: Lineup, digests: Mapping[Run, Digest], refresh: float | None) -> dict[str, str]:
    numbers = Numbers()
    curves = {name for digest in digests.values() for name in digest.curves}
    grids = {name for digest in digests.values() for name in digest.grids}
    facts = {
        "runs": [_run(lineup, entry, digests[entry.run], numbers) for entry in lineup.entries],
        "keys": lineup.keys,
        "values": [lineup.values[key] for key in lineup.keys],
        "colourKey": lineup.colour_key,
        "colourKeys": lineup.colour_keys,
        "splitKey": lineup.split_key(),
        "splitBesides": {key: lineup.split_key(besides=key) for key in ("lr", "depth")},
        "mapColumns": lineup.map_columns,
        "lossLabel": lineup.loss_label,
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
                "runs": [lineup.entries.index(entry) for entry in row.entries],
            }
            for row in lineup.frontier()
        ],
        "heat": palette.HEAT,
        "notFinite": palette.NOT_FINITE,
        "survival": palette.SURVIVAL,
        "refresh": refresh,
    }
    return {"facts": packed_json(facts), "numbers": numbers.packed()}


def _about(column: Column) -> dict[str, Any]:
    return {"label": column.label, "definition": column.definition, "log": column.log_scale}


def _run(lineup: Lineup, entry: Entry, digest: Digest, numbers: Numbers) -> dict[str, Any]:
    return {
        **digest.facts,
        "label": entry.label,
        "group": entry.describe(lineup.swept),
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
            for name, curve in digest.curves.items()
        },
        "grids": {
            name: [numbers.add(part) for part in (grid.steps, grid.edges, grid.values)]
            for name, grid in digest.grids.items()
        },
    }
