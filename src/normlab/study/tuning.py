"""Each cell's best rate, from the runs that tried them."""

from collections.abc import Iterable

from normlab.analysis import Group
from normlab.analysis.groups import best_of
from normlab.config import Config
from normlab.config.request import request_of
from normlab.runs import Run

Trial = tuple[Config, Run]


def cell_of(config: Config) -> str:
    return request_of(config, "out", "lr", "seed", "stop_dead")


def best_rates(trials: Iterable[Trial]) -> dict[str, float]:
    """By `cell_of`. A cell that diverged at every rate gets the lowest."""
    cells: dict[str, list[Group]] = {}
    for config, run in sorted(trials, key=lambda trial: trial[0].lr):
        cells.setdefault(cell_of(config), []).append(Group({"lr": config.lr}, [run]))
    return {cell: (best_of(groups) or groups[0]).settings["lr"] for cell, groups in cells.items()}
