"""The tables and figures of results/forecast/, from the written forecasts and the measured rates."""

import math
import statistics

from matplotlib.figure import Figure

from normlab.comparisons.depth_series import depth_of
from normlab.comparisons.forecast import forecast
from normlab.comparisons.trend import COVERAGE
from normlab.report.figures import canvas
from normlab.report.forecast import figure as trends
from normlab.report.palette import COLOURS, INK
from normlab.report.tables import TextTable, markdown_table

BASELINE = "the same rate"
NAMES = {"highest": "Highest rate that learns", "best": "Best rate"}
# A factor of 2, with room for rates that are rounded to three digits.
CLOSE = 2.01

PAGE = """\
# forecast

How well does [`normlab forecast`](../../docs/forecast.md), fitted at depths 2, 3, 6 and 12, foretell depth 48?

    make forecast

The forecasts in [forecasts.json](forecasts.json), and those of the simpler rules, were committed before any run at
depth 48 was made. Every depth has the same search, `normlab frontier --best`, from the same first rate, so no forecast
steered its own test. Each search has one seed, and these settings on the built-in text:

    {settings}

These are small models, trained for 200 steps on little text. The score is evidence about this scale only.

## Score at depth 48

{score}

The baseline is "the same rate as at depth 12". The other rules also start from the rate at depth 12, and `adam_update`
is measured by `normlab scan`. "No rate learns" counts as within a factor of 2 only where no rate did. The typical
error is the geometric mean of the factors by which a rule missed, over the pairs where it and the search gave a rate.

{coverage}

![score](score.png)

{details}

![trends](trends.png)

The command's own figure. The runs at depth 48 are drawn, but not fitted.

## Compute

{compute}

## Depth 12 from depths 2, 3 and 6

These runs were known when the model was chosen, so this is no independent test. The baseline is the rate at depth 6.

{backtest}

## Limits

- A measured highest rate is the middle of a bracket that spans a factor of 1.41, and a best rate lies between
  neighbours that are up to a factor of 2 away. Differences smaller than that mean little.
- The rates tried lie on a grid, so an error can be exactly a factor of 2. That counts as within it, for every rule.
- Post-LN had stopped learning by depth 12 under both optimisers, so those two pairs are as easy for the baseline.
- `judge.margin` is 0.1, not 0.25, as the shallowest models end only about 0.3 nats under the floor in these steps.
- DeepNorm with SGD and Sandwich-LN with Lion were dropped after pilots at depths up to 3. The first did not
  learn in 200 steps, and the second passed the margin too narrowly.
"""


def miss(rate, truth):
    """The factor between two rates, where None is "no rate learns"."""
    if rate is None or truth is None:
        return 1.0 if rate is truth else math.inf
    return max(rate / truth, truth / rate)


def rules_of(made):
    return {"the forecast": made["forecast"] and made["forecast"]["value"], **made["rules"]}


def table(header, rows):
    return markdown_table(TextTable("", header, rows))


def score(made, truths):
    rows = {}
    for name in NAMES:
        for rule in rules_of(next(iter(made.values()))[name]):
            tried = [(rules_of(made[pair][name])[rule], truths[pair][name]) for pair in made]
            hits = sum(miss(*one) <= CLOSE for one in tried)
            error = statistics.geometric_mean(miss(*one) for one in tried if all(one))
            rows.setdefault(rule, []).extend([f"{hits} of {len(tried)}", f"{error:.2f}"])
    header = ["rule", "highest rate within a factor of 2", "typical error", "best rate within a factor of 2"]
    named = [[rule + " (baseline)" * (rule == BASELINE), *cells] for rule, cells in rows.items()]
    return table([*header, "typical error"], named)


def covers(interval, truth):
    return truth is not None and interval["low"] <= truth <= interval["high"]


def coverage(made, truths):
    counts = []
    for name in NAMES:
        held = [covers(one, truths[pair][name]) for pair in made if (one := made[pair][name]["forecast"])]
        counts.append(f"the {name} rate in {sum(held)} of {len(held)}")
    return f"Of the pairs that got a {COVERAGE:.0%} interval, it held {' and '.join(counts)}."


def details(made, truths, name):
    def spelled(rate):
        return "no rate learns" if rate is None else f"{rate:.2g}"

    def off(rate, truth):
        return f"{miss(rate, truth):.2f}" if rate and truth else "right" if rate is truth else "wrong"

    rows = []
    for pair in made:
        rules, interval, truth = rules_of(made[pair][name]), made[pair][name]["forecast"], truths[pair][name]
        rate, baseline = rules["the forecast"], rules[BASELINE]
        ends = f" ({interval['low']:.2g} to {interval['high']:.2g})" if interval else ""
        rows.append(
            [
                pair,
                spelled(truth),
                spelled(rate) + ends,
                off(rate, truth),
                spelled(baseline),
                off(baseline, truth),
            ]
        )
    return f"### {NAMES[name]}\n\n" + table(
        ["pair", "measured", "forecast", "off by", "baseline", "off by"], rows
    )


def compute(pairs, deep):
    rows = []
    for name, wanted in (("up to 12", lambda depth: depth < deep), (str(deep), lambda depth: depth == deep)):
        runs = [
            run for one in pairs.values() for cell in one.cells if wanted(depth_of(cell)) for run in cell.runs
        ]
        rows.append((name, len(runs), sum(run.config["depth"] * run.summary["steps_done"] for run in runs)))
    cells = [[name, str(runs), f"{work:,}"] for name, runs, work in rows]
    return (
        table(["searches at depth", "runs", "layers times steps trained"], cells)
        + f"\n\nThe shallow searches took {rows[0][2] / rows[1][2]:.0%} of the work of the deep ones, so the forecast "
        f"saves {1 - rows[0][2] / rows[1][2]:.0%}.\nThis counts the blocks alone, and no run that tests a forecast."
    )


@canvas.style()
def score_figure(made, truths):
    whole = Figure((8.4, 3.4), layout="constrained")
    for panel, (name, title) in zip(whole.subplots(1, 2, sharey=True), NAMES.items(), strict=True):
        for y, pair in enumerate(made):
            found, baseline = made[pair][name]["forecast"], made[pair][name]["rules"][BASELINE]
            truth = truths[pair][name]
            if found:
                panel.plot(
                    [found["low"], found["high"]],
                    [y, y],
                    color=COLOURS[0],
                    alpha=0.25,
                    linewidth=6,
                    solid_capstyle="butt",
                )
                panel.plot(
                    found["value"], y, "D", color=COLOURS[0], label=f"forecast, {COVERAGE:.0%} interval"
                )
            if baseline:
                panel.plot(baseline, y, "o", color=COLOURS[1], fillstyle="none", label="the rate at depth 12")
            if truth:
                panel.plot(
                    truth, y, "|", color=INK, markersize=14, markeredgewidth=2, label="measured at depth 48"
                )
            if none := [what for what, rate in (("forecast", found), ("measured", truth)) if not rate]:
                place = {"transform": panel.get_yaxis_transform(), "ha": "right", "va": "center"}
                panel.text(
                    0.99, y, f"no rate learns: {' and '.join(none)}", size=8, color=canvas.SOFT, **place
                )
        panel.set(title=title, xscale="log", xlabel="Learning rate", ylim=(len(made) - 0.5, -0.5))
        panel.set_yticks(range(len(made)), list(made))
        panel.xaxis.set_major_formatter("{x:g}")
    handles = {name: handle for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)}
    whole.legend(handles.values(), handles, loc="outside upper center", ncols=3)
    return canvas.Plot(whole, [])


def write_up(folder, made, truths, pairs, settings):
    """`made` and `truths` go by depth, then by pair, then by rate."""
    known, deep = made
    at_depth = made[deep], truths[deep]
    page = PAGE.format(
        settings=" ".join(settings),
        score=score(*at_depth),
        coverage=coverage(*at_depth),
        details="\n\n".join(details(*at_depth, name) for name in NAMES),
        compute=compute(pairs, int(deep)),
        backtest=f"{score(made[known], truths[known])}\n\n{coverage(made[known], truths[known])}",
    )
    (folder / "README.md").write_text(page, encoding="utf-8")
    score_figure(*at_depth).save(folder / "score", ["png"])
    trends([forecast(series, int(deep)) for series in pairs.values()]).save(folder / "trends", ["png"])
