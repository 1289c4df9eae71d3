"""Each side's loss against its rate, beside their difference in every comparison."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from normlab.ablations.rates import Tuned
from normlab.ablations.stopping import FAILURES, TIE
from normlab.ablations.verdict import Ablation
from normlab.judge.formatting import printable
from normlab.report.figures.canvas import SOFT, Plot, Rows, log_ticks, plain, style
from normlab.report.palette import COLOURS, INK


@style()
def figure(found: Ablation, main: str) -> Plot:
    """`main` names the comparison that the checks repeat."""
    compared = bool(found.difference or found.checks)
    drawn = Figure((9.2 if compared else 4.4, 3.2), layout="constrained")
    rates, *differences = drawn.subplots(1, 1 + compared, squeeze=False)[0]
    name = textwrap.shorten(printable(found.design.name), 40, placeholder=" ...")
    rows = _draw_rates(rates, found.baseline, "baseline", SOFT) + _draw_rates(
        rates, found.change, name, COLOURS[0]
    )
    log_ticks(rates, sorted({*found.baseline.scores, *found.change.scores}), size=7.5, rotation=45)
    rates.set(xlabel="Learning rate", ylabel="Validation loss in tuning (nats)")
    rates.set_title("The ring was chosen; a cross did not learn")
    rates.legend()
    for axes in differences:
        rows += _draw_differences(axes, found, main)
    return Plot(drawn, rows)


def _draw_rates(axes: Axes, tuned: Tuned, name: str, colour: str) -> Rows:
    scores = sorted(tuned.scores.items())
    alive = [(rate, score.loss) for rate, score in scores if score.learned]
    axes.plot(
        [x for x, _ in alive], [y for _, y in alive], "o-", color=colour, markersize=4, label=plain(name)
    )
    for rate in (rate for rate, score in scores if not score.learned):
        # On the top edge, as its loss would leave no room for the others.
        axes.plot(rate, 1, "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)
    if tuned.learned:
        axes.plot(tuned.rate, tuned.loss, "o", color=colour, fillstyle="none", markersize=10)
    return [
        {"side": name, "lr": rate, "loss": score.loss, "learned": score.learned} for rate, score in scores
    ]


def _draw_differences(axes: Axes, found: Ablation, main: str) -> Rows:
    compared = [(main, found.difference, INK)]
    for check in found.checks:
        colour = COLOURS[1] if check.standing in (*FAILURES, "unclear") else SOFT
        compared.append((check.variant.name, check.difference, colour))
    rows: Rows = []
    for place, (name, difference, colour) in enumerate(compared):
        if difference is None:
            axes.text(
                0.02, place, "did not learn", transform=axes.get_yaxis_transform(), va="center", color=SOFT
            )
            continue
        axes.errorbar(difference.mean, place, xerr=difference.half_width, fmt="o", color=colour, markersize=4)
        rows.append({"comparison": name, "difference": difference.mean, "half_width": difference.half_width})
    axes.axvspan(-TIE, TIE, color="#eceef1", zorder=0)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(compared)), [name for name, *_ in compared])
    axes.set_ylim(len(compared) - 0.4, -0.6)
    axes.locator_params("x", nbins=6)
    axes.set_xlabel("Change minus baseline (nats), with 95% interval")
    axes.set_title("Left of zero is better; the grey band is a tie")
    return rows
