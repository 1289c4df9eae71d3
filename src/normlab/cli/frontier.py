"""`normlab frontier ARGS`: the highest learning rate that each configuration survives."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from normlab.errors import ConfigError

if TYPE_CHECKING:
    from normlab.config import Config
    from normlab.report.tables import TextTable
    from normlab.runs import Run
    from normlab.sweeps.frontier import Search
    from normlab.sweeps.grid import Grid
    from normlab.sweeps.jobs import Job

_DESCRIPTION = """\
For each combination of settings, find the highest learning rate at which the model still learns.

  normlab frontier placement=pre,post,deep depth=12,48

It takes the settings of `normlab train`; lr is the first rate tried. The trials are ordinary runs
with stop_dead=true, so repeating the command resumes an interrupted search.
"""
_FINEST = 1.02


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab frontier",
        usage="%(prog)s [--low RATE] [--high RATE] [--within FACTOR] [--best] [key=value ...]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--low", type=float, metavar="RATE", help="the lowest rate to try (default for AdamW: 1e-5)"
    )
    parser.add_argument(
        "--high", type=float, metavar="RATE", help="the highest rate to try (default for AdamW: 1)"
    )
    parser.add_argument(
        "--within",
        type=float,
        default=1.5,
        metavar="FACTOR",
        help="stop when the rates that learn and fail are at most this factor apart (default: 1.5)",
    )
    parser.add_argument("--best", action="store_true", help="also find the best rate, within a factor of 2")
    # Hydra's users type it wherever there are commas.
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags, overrides = parser.parse_known_args(argv)
    if not _FINEST <= flags.within < math.inf:
        raise ConfigError(f"--within {flags.within:g}: give a factor of at least {_FINEST}.")

    from normlab.sweeps.grid import expand

    grid = expand(["stop_dead=true", *overrides])
    if "lr" in grid.swept:
        raise ConfigError(
            "lr has several values, but the search chooses the rates. Give the first one to try."
        )

    from normlab.sweeps.frontier import Search

    searches = {}
    for config in grid.configs:
        search = Search.of(config, flags.low, flags.high, flags.within, flags.best)
        searches[config.optimizer.name] = search
        ends = f"--low {search.low:g} --high {search.high:g}"
        if not 0 < search.low < search.high <= 1e30:
            raise ConfigError(f"{ends}: give two positive rates, the lower first.")
        if not search.low <= config.lr <= search.high:
            raise ConfigError(f"The first rate, lr={config.lr:g}, is outside {ends}. Change one of them.")
    return _search(grid, searches)


def _search(grid: "Grid", searches: dict[str, "Search"]) -> int:
    from normlab.config.keys import request_of
    from normlab.judge.formatting import count
    from normlab.report.tables import print_table
    from normlab.sweeps import run as sweep
    from normlab.sweeps.grid import varied
    from normlab.sweeps.jobs import in_group, sweep_name
    from normlab.sweeps.progress import leader_console

    cells, name = grid.configs, sweep_name(grid.configs, "frontier")
    trials: dict[str, list[Run]] = {}

    def next_trial(job: "Job") -> list["Config"]:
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
    if not swept.signal and (runs := swept.runs):
        console = leader_console()
        console.print()
        print_table(_table(runs, searches), console)
        sweep.write_page(runs, Path(cells[0].out).expanduser() / f"{name}.html")
    return sweep.conclude(swept)


def _table(runs: list["Run"], searches: dict[str, "Search"]) -> "TextTable":
    from normlab.comparisons import differing_keys, settings_table
    from normlab.comparisons.factors import shown
    from normlab.comparisons.frontier import brackets
    from normlab.comparisons.groups import RECOVERED
    from normlab.comparisons.names import typed_names
    from normlab.report.tables import TextTable

    keys = [key for key in differing_keys(runs) if key not in ("lr", "seed")]
    keys += ["seed"] * (len({run.config["seed"] for run in runs}) > 1)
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
