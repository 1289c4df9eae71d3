"""`normlab.frontier`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normlab.api.calls import Arguments, calling, raise_if_unfinished
from normlab.api.results import Displayed, RunList
from normlab.comparisons import differing_keys, settings_table
from normlab.comparisons.factors import shown
from normlab.comparisons.frontier import brackets
from normlab.comparisons.groups import RECOVERED
from normlab.comparisons.names import typed_names
from normlab.config import Config
from normlab.config.keys import request_of
from normlab.errors import ConfigError
from normlab.judge.formatting import count
from normlab.report.tables import TextTable
from normlab.runs import Run
from normlab.sweeps.frontier import Search
from normlab.sweeps.grid import Grid, expand, varied

if TYPE_CHECKING:
    import pandas as pd

    from normlab.report.figures import Plot
    from normlab.sweeps.jobs import Job, Swept

_FINEST = 1.02


class FrontierResult(Displayed):
    def __init__(self, runs: list[Run], searches: dict[str, Search]) -> None:
        self.runs, self._searches = RunList(runs), searches

    @property
    def table(self) -> TextTable:
        return _table(self.runs, self._searches)

    def parts(self) -> list[TextTable]:
        return [self.table]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each search. A rate that was not found is NaN."""
        import pandas as pd

        keys, settings = _keys(self.runs), dict(zip(self.runs, settings_table(self.runs), strict=True))
        rates = ["learns_at", "fails_at", "collapses_at", "best"]
        rows = [
            [
                *map((one.runs[0].config | settings[one.runs[0]]).get, keys),
                *(one.learned, one.fails, one.collapsed, one.best, one.blew_up, len(one.runs)),
            ]
            for one in brackets(self.runs)
        ]
        frame = pd.DataFrame(rows, columns=[*keys, *rates, "blew_up", "trials"])
        # Without a search for it, the best of the rates that happened to be tried would mislead.
        unsought = ["best"] * (not any(search.best for search in self._searches.values()))
        return frame.astype(dict.fromkeys(rates, float)).drop(columns=unsought)

    def plot(self) -> "Plot":
        from normlab.report import figures

        return figures.frontier(self.runs)


def frontier(
    *overrides: Arguments,
    low: float | None = None,
    high: float | None = None,
    within: float = 1.5,
    best: bool = False,
    **settings: Any,
) -> FrontierResult:
    """For each combination of settings, find the highest learning rate at which the model still learns.

        normlab.frontier(placement=["pre", "post"], depth=[12, 48]).plot()

    It searches from `low` to `high`, until the rates that learn and fail are at most the factor `within` apart.
    With `best` it also finds the best rate.
    """
    with calling() as call:
        from normlab.sweeps.run import conclude

        found, swept, _ = search_rates(
            call.overrides(*overrides, settings, sweep=True), low, high, within, best
        )
        exit_code = conclude(swept)
    raise_if_unfinished(exit_code, (job.error for job in swept.failed))
    return found


def search_rates(
    overrides: list[str], low: float | None, high: float | None, within: float, best: bool
) -> tuple[FrontierResult, "Swept", Path]:
    """The result, what became of each trial, and the place for their page."""
    if not _FINEST <= within < math.inf:
        raise ConfigError(f"--within {within:g}: give a factor of at least {_FINEST}.")
    grid = expand(["stop_dead=true", *overrides])
    if "lr" in grid.swept:
        raise ConfigError(
            "lr has several values, but the search chooses the rates. Give the first one to try."
        )
    searches = _searches(grid, low, high, within, best)

    from normlab.sweeps import run as sweep
    from normlab.sweeps.jobs import in_group, sweep_name

    cells, name = grid.configs, sweep_name(grid.configs, "frontier")
    trials: dict[str, list[Run]] = {}

    def next_trial(job: "Job") -> list[Config]:
        run = job.run()
        assert run is not None
        tried = trials.setdefault(request_of(job.config, "lr"), [])
        tried.append(run)
        rate = searches[job.config.optimizer.name].after(tried)
        return [] if rate is None else in_group([varied(job.config, lr=rate)], name)

    ranges = [
        f"from {one.low:g} to {one.high:g}" + f" for {optimizer}" * (len(searches) > 1)
        for optimizer, one in searches.items()
    ]
    sweep.announce(
        f"Searching {count(len(cells), 'cell')} for the highest rate that learns, {', '.join(ranges)}, "
        f"within a factor of {searches[cells[0].optimizer.name].within:g}.",
        grid.notes,
    )
    swept = sweep.run_configs(cells, grid.hydra, name, grid.notes, follow_up=next_trial)
    return FrontierResult(swept.runs, searches), swept, Path(cells[0].out).expanduser() / f"{name}.html"


def _searches(
    grid: Grid, low: float | None, high: float | None, within: float, best: bool
) -> dict[str, Search]:
    searches = {}
    for config in grid.configs:
        search = Search.of(config, low, high, within, best)
        searches[config.optimizer.name] = search
        ends = f"--low {search.low:g} --high {search.high:g}"
        if not 0 < search.low < search.high <= 1e30:
            raise ConfigError(f"{ends}: give two positive rates, the lower first.")
        if not search.low <= config.lr <= search.high:
            raise ConfigError(f"The first rate, lr={config.lr:g}, is outside {ends}. Change one of them.")
    return searches


def _keys(runs: list[Run]) -> list[str]:
    keys = [key for key in differing_keys(runs) if key not in ("lr", "seed")]
    return keys + ["seed"] * (len({run.config["seed"] for run in runs}) > 1)


def _table(runs: list[Run], searches: dict[str, Search]) -> TextTable:
    keys = _keys(runs)
    settings = dict(zip(runs, settings_table(runs), strict=True))
    rows, with_best = [], any(search.best for search in searches.values())
    for bracket in brackets(runs):
        if searches[bracket.runs[0].config["optimizer"]].after(bracket.runs) is not None:
            remark = "not finished"
        elif bracket.learned is None:
            remark = "no rate learned in these steps"
        else:
            remark = "" if bracket.fails else "learns at --high"
        cell = bracket.runs[0].config | settings[bracket.runs[0]]
        found = (bracket.learned, bracket.fails, bracket.collapsed, *[bracket.best] * with_best)
        rates = ["-" if rate is None else f"{rate:.3g}" for rate in found]
        if bracket.blew_up:
            remark = "; ".join(filter(None, [RECOVERED, remark]))
        names = typed_names(bracket.runs)
        method = [names.get((key, text := shown(cell.get(key))), text) for key in keys]
        rows.append([*method, *rates, str(len(bracket.runs)), remark])
    header = [*keys, "learns at", "fails at", "collapses at", *["best"] * with_best, "trials", "remark"]
    return TextTable("The highest rate that learns lies between 'learns at' and 'fails at'", header, rows)
