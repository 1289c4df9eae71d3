"""Score `normlab forecast`: fit at depths up to 12, write the forecasts down, then search depth 48.

    python scripts/forecast/score.py [--shallow] [--out RUNS]

It writes results/forecast/. Forecasts that are in forecasts.json stay as they are; delete that file to make them
anew. Runs that are already in the output folder are not trained again.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from writeup import BASELINE, write_up

from normlab.cli.main import main as normlab
from normlab.comparisons.depth_series import best_rate, depth_of, depth_series, highest_rate
from normlab.comparisons.forecast import forecast
from normlab.runs import load_runs
from normlab.sweeps.grid import expand
from normlab.sweeps.scan import scan

RESULTS = Path(__file__).parents[2] / "results" / "forecast"
SHALLOW, DEEP = (2, 3, 6, 12), 48
PLACEMENTS = {"adamw": ["pre", "post", "deep", "rezero"], "muon": ["pre", "post", "deep"]}
# The same at every depth, so that no forecast steers the search that scores it.
FIRST_RATE = {"adamw": 4e-3, "muon": 2e-2}
MODEL = ["recipe=classic", "width=32", "objective=clm", "seq_len=16", "batch_size=32", "eval.tokens=8192"]
MODEL += ["threads=1"]
TRAINING = ["steps=200", "schedule=wsd", "judge.margin=0.1", "eval.every=200", "probe.every=10"]
TRAINING += ["probe.drop_layers=0", "logger=none", "checkpoint.every=0"]
MEASURES = {"highest": highest_rate, "best": best_rate}


def listed(values):
    return ",".join(map(str, values))


def search(depths, where):
    for optimizer, placements in PLACEMENTS.items():
        first = FIRST_RATE[optimizer]
        cells = [f"placement={listed(placements)}", f"optimizer={optimizer}", f"depth={listed(depths)}"]
        flags = ["--best", "--low", f"{first / 16:g}"]
        if code := normlab(["frontier", *flags, f"lr={first}", *cells, *MODEL, *TRAINING, *where]):
            sys.exit(code)


def pairs_in(folder):
    found = {
        (one.settings["placement"], one.settings["optimizer"]): one for one in depth_series(load_runs(folder))
    }
    return {
        f"{name}/{optimizer}": found[name, optimizer]
        for optimizer in PLACEMENTS
        for name in PLACEMENTS[optimizer]
    }


def measured(series, depth):
    """Each rate at that depth; None where no rate learned."""
    (cell,) = (cell for cell in series.cells if depth_of(cell) == depth)
    if cell.learned and not all(measure(cell) for measure in MEASURES.values()):
        sys.exit(f"The search of {series.label} at depth {depth} ended with an open bracket.")
    return {name: measure(cell).value if cell.learned else None for name, measure in MEASURES.items()}


def first_updates():
    """How far Adam's first step moves the output, by placement and depth. It needs no training."""
    cells = [f"placement={listed(PLACEMENTS['adamw'])}", f"depth={listed([*SHALLOW[-2:], DEEP])}"]
    return scan(expand([*cells, *MODEL]).configs).set_index(["placement", "depth"])["adam_update"]


def predictions(series, depth, updates):
    """The command's forecast from the depths under `depth`, and simpler rules that start at the last of them."""
    series = replace(series, cells=[cell for cell in series.cells if depth_of(cell) < depth])
    found, last = forecast(series, depth), depth_of(series.cells[-1])
    update = updates[series.settings["placement"]]
    factors = {
        BASELINE: 1,
        "rate ∝ depth^-1/2": (depth / last) ** -0.5,
        "rate ∝ depth^-3/2": (depth / last) ** -1.5,
        "rate ∝ 1 / adam_update": float(update[last] / update[depth]),
    }
    return {
        name: {
            "forecast": (estimate := getattr(found, name)) and asdict(estimate),
            "rules": {rule: rate and rate * factor for rule, factor in factors.items()},
        }
        for name, rate in measured(series, last).items()
    }


def rounded(text):
    return json.loads(text, parse_float=lambda number: f"{float(number):.2g}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shallow", action="store_true", help="stop once the forecasts are written")
    parser.add_argument("--out", default="results/runs/forecast", help="the folder of the runs")
    parser.add_argument("--jobs", default="auto", help="how many runs go at once")
    flags = parser.parse_args()
    where, written = [f"out={flags.out}", f"jobs={flags.jobs}"], RESULTS / "forecasts.json"

    search(SHALLOW, where)
    pairs, updates = pairs_in(flags.out), first_updates()
    made = {
        str(depth): {pair: predictions(series, depth, updates) for pair, series in pairs.items()}
        for depth in (SHALLOW[-1], DEEP)
    }
    if not written.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        written.write_text(json.dumps(made, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    elif rounded(json.dumps(made)) != rounded(written.read_bytes()):
        sys.exit(
            f"These searches do not give the forecasts in {written}, as they have other text, rounding or code. "
            "Delete that file to score their own forecasts."
        )
    if flags.shallow:
        return
    search([DEEP], where)
    pairs, made = pairs_in(flags.out), json.loads(written.read_bytes())
    truths = {depth: {pair: measured(series, int(depth)) for pair, series in pairs.items()} for depth in made}
    write_up(RESULTS, made, truths, pairs, [*MODEL, *TRAINING])
    print(f"Wrote {RESULTS / 'README.md'}")


if __name__ == "__main__":
    main()
