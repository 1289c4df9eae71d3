"""Score `normlab forecast` on the searches in results/forecast/searches.json, and write the page beside it.

    python scripts/forecast/score.py [--search] [--out RUNS]

With --search it first makes those searches again. Runs that are already in the output folder are not trained again.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

from normlab import load_runs
from normlab.cli.main import main as normlab
from normlab.comparisons.depth_series import RateRange, best_rate, depth_of, depth_series, highest_rate
from normlab.comparisons.forecast import EXPONENT, extended
from normlab.report.tables import TextTable, markdown_table
from normlab.runs.folder import write_json

RESULTS = Path(__file__).parents[2] / "results" / "forecast"
DEPTHS = (6, 12, 48)
PLACEMENTS = {"adamw": "pre,post,deep,rezero", "muon": "pre,post,deep"}
# The same at every depth, so that no forecast steers the search that scores it.
FIRST_RATE = {"adamw": 4e-3, "muon": 2e-2}
SETTINGS = (
    "recipe=classic width=32 objective=clm seq_len=16 batch_size=32 eval.tokens=8192 threads=1 steps=200 schedule=wsd "
    "judge.margin=0.1 eval.every=200 probe.every=10 probe.drop_layers=0 logger=none checkpoint.every=0"
)
MEASURES = {"highest": highest_rate, "best": best_rate}
RULES = {"the forecast": EXPONENT, "the same rate (baseline)": 0}
# A factor of 2, with room for rates that are rounded to three digits.
CLOSE = 2.01
# From the middle of a search's narrowest bracket to its ends.
HALF_BRACKET = 2**0.25

PAGE = """\
# forecast

How well does [`normlab forecast`](../../docs/forecast.md) foretell depth 48 from searches up to depth 12?

    make forecast

This scores the rates in [searches.json](searches.json), and trains nothing; `scripts/forecast/score.py --search`
measures them again. Every depth has the same search, `normlab frontier --best`, from the same first rate. Each search
has one seed, and these settings on the built-in text:

    {settings}

**The rule was chosen after seeing this score.** It was one of five rules whose forecasts were written down before
any run at depth 48, and it did best on the highest rate. Its range was chosen afterwards too. So the figures
flatter it.

## Depth 48 from depth 12

{deep}

## Depth 12 from depth 6

{shallow}

## Limits

- These are small models, trained for 200 steps on little text. The score is evidence about this scale only.
- "No rate learns" counts as within a factor of 2 only where no rate did. Post-LN had stopped learning by depth 12
  under both optimisers, so those two pairs are as easy for the baseline.
- The typical error is the geometric mean of the factors by which a rule missed, over the pairs where it and the search
  gave a rate.
- A measured highest rate is the middle of a bracket that spans a factor of 1.41, and a best rate lies between
  neighbours that are up to a factor of 2 away. Differences smaller than that mean little. The file keeps only the
  rates, so each range here starts from a bracket of 1.41.
- The rates tried lie on a grid, so an error can be exactly a factor of 2. That counts as within it, for both rules.
- `judge.margin` is 0.1, not 0.25, as models of two layers end only about 0.3 nats under the floor in these steps.
- DeepNorm with SGD and Sandwich-LN with Lion were dropped after pilots at depths up to 3. The first did not
  learn in 200 steps, and the second passed the margin too narrowly.
"""


def search(out, jobs):
    """The rates by pair, then by name, then by depth. None where no rate learned."""
    for optimizer, placements in PLACEMENTS.items():
        first = FIRST_RATE[optimizer]
        cells = [f"placement={placements}", f"optimizer={optimizer}", f"depth={','.join(map(str, DEPTHS))}"]
        flags = ["--best", "--low", f"{first / 16:g}", f"lr={first}", f"out={out}", f"jobs={jobs}"]
        if code := normlab(["frontier", *flags, *cells, *SETTINGS.split()]):
            sys.exit(code)
    return {
        f"{series.settings['placement']}/{series.settings['optimizer']}": {
            name: {depth_of(cell): measured(cell, measure) for cell in series.cells}
            for name, measure in MEASURES.items()
        }
        for series in depth_series(load_runs(out))
    }


def measured(cell, measure):
    if cell.learned and not measure(cell):
        sys.exit(f"The search of {cell.runs[0].name} ended with an open bracket.")
    return cell.learned and float(f"{measure(cell).value:.3g}")


def foretold(rates, depth, exponent):
    known = {int(one): rate for one, rate in rates.items() if int(one) < depth}
    ranges = {
        one: RateRange(rate, rate / HALF_BRACKET, rate * HALF_BRACKET) for one, rate in known.items() if rate
    }
    return extended(ranges, depth, exponent) if max(known) in ranges else None


def miss(made, truth):
    """The factor between two rates, where None is "no rate learns"."""
    if made is None or truth is None:
        return 1.0 if made is truth else math.inf
    return max(made.value / truth, truth / made.value)


def section(searches, depth):
    scores, details, held = {rule: [rule] for rule in RULES}, {pair: [pair] for pair in searches}, []
    for name in MEASURES:
        truths = {pair: rates[name][str(depth)] for pair, rates in searches.items()}
        for rule, exponent in RULES.items():
            tried = [(foretold(searches[pair][name], depth, exponent), truths[pair]) for pair in searches]
            error = statistics.geometric_mean(miss(*one) for one in tried if all(one))
            scores[rule] += [f"{sum(miss(*one) <= CLOSE for one in tried)} of {len(tried)}", f"{error:.2f}"]
        inside = []
        for pair, truth in truths.items():
            made = foretold(searches[pair][name], depth, RULES["the forecast"])
            details[pair] += [f"{truth:.2g}" if truth else "no rate learns", str(made or "no rate learns")]
            inside += [bool(truth and made.low <= truth <= made.high)] if made else []
        held.append(f"the {name} rate in {sum(inside)} of {len(inside)}")
    header = [cell for name in MEASURES for cell in (f"{name} rate within a factor of 2", "typical error")]
    columns = [cell for name in MEASURES for cell in (f"{name} rate", "its forecast")]
    return "\n\n".join(
        [
            markdown_table(TextTable("", ["rule", *header], list(scores.values()))),
            f"Of the pairs that got a range, it held {' and '.join(held)}.",
            markdown_table(TextTable("", ["pair", *columns], list(details.values()))),
        ]
    )


def page():
    searches = json.loads((RESULTS / "searches.json").read_bytes())
    return PAGE.format(settings=SETTINGS, deep=section(searches, 48), shallow=section(searches, 12))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--search", action="store_true", help="train the searches again")
    parser.add_argument("--out", default="results/runs/forecast", help="the folder of the runs")
    parser.add_argument("--jobs", default="auto", help="how many runs go at once")
    flags = parser.parse_args()
    if flags.search:
        write_json(RESULTS / "searches.json", search(flags.out, flags.jobs))
    (RESULTS / "README.md").write_text(page(), encoding="utf-8")
    print(f"Wrote {RESULTS / 'README.md'}")


if __name__ == "__main__":
    main()
