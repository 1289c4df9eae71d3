"""`normlab forecast DIR depth=N`: the rates at which a deeper model will learn."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normlab.cli import measuring
from normlab.errors import ConfigError, RunError

if TYPE_CHECKING:
    from normlab.comparisons.depth_series import DepthSeries

_DESCRIPTION = """\
Forecast the highest learning rate that still learns, and the best rate, for a model deeper than any that
was trained. DIR (default: results/runs) holds frontier searches at smaller depths.

  normlab frontier --best placement=pre,deep depth=6,12
  normlab forecast results/runs depth=48

Each configuration in DIR gets its own forecast. Other settings, such as placement=deep, choose among them.
"""


def main(argv: list[str]) -> int:
    stem, words = measuring.parse("forecast", _DESCRIPTION, argv, "[DIR ...] depth=N [key=value ...]")
    if flags := [word for word in words if word.startswith("-")]:
        raise ConfigError(f"There is no option {flags[0]}. `normlab forecast --help` lists them.")
    folders = [word for word in words if "=" not in word or Path(word).is_dir()]
    depth, chosen = _target([word for word in words if word not in folders])
    series = _series(folders or ["results/runs"], chosen)

    from normlab.comparisons.forecast import Unsupported, forecast
    from normlab.judge.formatting import printable

    forecasts, refusals = [], []
    for one in series:
        try:
            forecasts.append(forecast(one, depth))
        except Unsupported as refusal:
            which = f" for {one.label}" * bool(one.label)
            refusals += [f"No forecast{which}. {refusal.reason}", *(f"  {line}" for line in refusal.commands)]
    refused = "\n".join(map(printable, refusals))
    if not forecasts:
        raise RunError(refused)

    from rich.console import Console

    from normlab.report import forecast as report
    from normlab.report.tables import print_table

    print_table(report.table(forecasts), Console())
    for found in forecasts:
        print(*map(printable, report.remarks(found)), sep="\n", end="\n\n")
    print(textwrap.fill(report.READING, 100))
    measuring.save(report.figure(forecasts), stem)
    if refused:
        print(refused, file=sys.stderr)
    return 0


def _target(settings: list[str]) -> tuple[int, dict[str, list[Any]]]:
    """The depth to forecast, and the values that the runs must have."""
    from normlab.config.compose import compose
    from normlab.config.parse import axes

    chosen = axes(settings)
    if len(depths := chosen.pop("depth", [])) != 1:
        raise ConfigError("Give one depth to forecast, as in `normlab forecast results/runs depth=200`.")
    return compose({"depth": depths[0]}).depth, chosen


def _series(folders: list[str], chosen: dict[str, list[Any]]) -> list["DepthSeries"]:
    from normlab.comparisons.depth_series import depth_series, rates_of
    from normlab.comparisons.factors import shown
    from normlab.judge.formatting import printable
    from normlab.judge.loading import survey

    runs, skipped = survey(*folders)
    for note in skipped:
        print(f"Skipped: {printable(note)}", file=sys.stderr)
    for key, values in chosen.items():
        if runs and not (runs := [run for run in runs if run.config.get(key) in values]):
            raise ConfigError(
                f"No run has {key}={','.join(map(shown, values))}. A forecast changes only the depth; "
                "other settings choose among the runs."
            )
    if not (series := depth_series(runs)):
        raise RunError(
            f"There are no searches in {', '.join(folders)}. `normlab frontier --best depth=6,12` makes some."
        )
    # A folder often holds single runs too, and a refusal for each would bury the rest.
    return [one for one in series if any(len(rates_of(cell)) > 1 for cell in one.cells)] or series[:1]
