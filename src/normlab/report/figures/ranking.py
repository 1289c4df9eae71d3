"""A leaderboard: each model's loss against a baseline, and the rates at which it learned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from normlab.comparisons.intervals import Interval
from normlab.report.figures.canvas import SOFT, Plot, log_ticks, plain, style
from normlab.report.palette import COLOURS, INK

_BY_VERDICT = {"better": COLOURS[0], "worse": COLOURS[1]}
# A model that failed would leave no room for the differences between the others.
_FARTHEST = 0.4


@dataclass(frozen=True)
class Ranked:
    name: str
    difference: Interval | None
    is_baseline: bool
    verdict: str
    rate: float
    learned_at: Mapping[float, bool]


@style()
def ranking(models: Sequence[Ranked], baseline: str) -> Plot:
    tuned = any(model.learned_at for model in models)
    figure = Figure((5.2 + 2.6 * tuned, 1.2 + 0.21 * len(models)), layout="constrained")
    losses, *rates = figure.subplots(
        1, 1 + tuned, sharey=True, squeeze=False, width_ratios=[2, 1][: 1 + tuned]
    )[0]
    losses.set_yticks(range(len(models)), [plain(model.name) for model in models])
    losses.set_ylim(len(models) - 0.4, -0.6)
    losses.axvline(0, color=INK, linewidth=0.8)
    losses.set_xlabel(plain(f"Validation loss minus that of {baseline} (nats), with its corrected interval"))
    losses.set_title("Blue is better, orange worse, grey cannot be told apart")
    for place, model in enumerate(models):
        _draw_loss(losses, place, model)
    for axes in rates:
        _draw_rates(axes, models)
    rows = [
        {
            "model": model.name,
            "difference": model.difference and model.difference.mean,
            "half_width": model.difference and model.difference.half_width,
            "lr": model.rate,
            **{f"learned at {rate:g}": learned for rate, learned in model.learned_at.items()},
        }
        for model in models
    ]
    return Plot(figure, rows)


def _draw_loss(axes: Axes, place: int, model: Ranked) -> None:
    found, colour = model.difference, _BY_VERDICT.get(model.verdict, SOFT)
    if model.is_baseline:
        axes.plot(0, place, "D", color=INK, markersize=4)
    elif found is None or found.mean > _FARTHEST or model.verdict.startswith("diverged"):
        text = model.verdict if found is None or model.verdict.startswith("diverged") else f"{found:+.2f} →"
        axes.text(1, place, text, transform=axes.get_yaxis_transform(), ha="right", va="center", color=colour)
    else:
        axes.errorbar(found.mean, place, xerr=found.half_width, fmt="o", color=colour, markersize=4)


def _draw_rates(axes: Axes, models: Sequence[Ranked]) -> None:
    for place, model in enumerate(models):
        for rate, learned in model.learned_at.items():
            axes.plot(rate, place, "o" if learned else "x", color=INK if learned else "#b4bac4", markersize=4)
        axes.plot(model.rate, place, "o", color=INK, fillstyle="none", markersize=9, markeredgewidth=0.7)
    rates = sorted({rate for model in models for rate in model.learned_at})
    log_ticks(axes, rates, size=7.5, rotation=45)
    axes.margins(x=0.1)
    axes.tick_params("y", length=0)
    axes.set_xlabel("Learning rate in tuning")
    axes.set_title("Dots learned; the ring was chosen")
