"""Each cell's best rate, from the runs that tried them."""

import math
from collections.abc import Callable, Iterable

from normlab.comparisons import Group
from normlab.config import Config
from normlab.config.keys import request_of
from normlab.experiments.cells import learned_by_rate
from normlab.runs import Run
from normlab.sweeps.best_rate import Score, best_rate, contenders, lowest, next_to_best
from normlab.sweeps.frontier import Search
from normlab.sweeps.grid import varied

TuningRun = tuple[Config, Run]


def cell_of(config: Config) -> str:
    return request_of(config, "out", "lr", "seed", "stop_dead")


def search(
    parts: dict[str, list[Config]], run: Callable[[dict[str, list[Config]]], dict[str, list[TuningRun]]]
) -> dict[str, list[TuningRun]]:
    """Run each part's trials, and widen a cell's grid until its best rate lies inside it."""
    while True:
        tried = run(parts)
        further = {name: _past_the_edge(trials) for name, trials in tried.items()}
        if not any(further.values()):
            return tried
        parts = {name: part + further[name] for name, part in parts.items()}


def _past_the_edge(trials: list[TuningRun]) -> list[Config]:
    """A study's own grid sets how finely it searches. A cell that learned at none of its rates is left so."""
    scores = {cell: _scores(groups) for cell, groups in rates_by_cell(trials).items()}
    further = []
    for config, _ in trials:
        if config.lr == best_rate(tried := scores[cell_of(config)]):
            ends = Search.of(config, None, None, math.inf)
            if rate := next_to_best(contenders(tried), ends.low, ends.high, within=math.inf):
                further.append(varied(config, lr=rate))
    return further


def _scores(groups: list[Group]) -> dict[float, Score]:
    learned = learned_by_rate(groups)
    losses = [group.capped_loss if group.losses and group.capped_loss else math.inf for group in groups]
    return {rate: Score(loss, learned[rate]) for rate, loss in zip(learned, losses, strict=True)}


def best_rates(trials: Iterable[TuningRun], back_off: float = 0) -> dict[str, float]:
    """By `cell_of`. A cell that diverged at every rate gets the lowest."""
    return {cell: _chosen(groups, back_off).settings["lr"] for cell, groups in rates_by_cell(trials).items()}


def _chosen(groups: list[Group], back_off: float) -> Group:
    """The best rate often lies at the edge of stability, where it fails on other seeds."""
    best = {group.settings["lr"]: group for group in groups}[lowest(contenders(_scores(groups)))]
    learned = learned_by_rate(groups)
    for lower, group, higher in zip(groups, groups[1:], groups[2:], strict=False):
        if (
            group is best
            and back_off
            and learned[lower.settings["lr"]]
            and not learned[higher.settings["lr"]]
        ):
            assert lower.capped_loss is not None and best.capped_loss is not None
            return lower if lower.capped_loss - best.capped_loss <= back_off else best
    return best


def rates_by_cell(trials: Iterable[TuningRun]) -> dict[str, list[Group]]:
    """A group of seeds for each rate, lowest first. Parts may share a run, which counts once."""
    cells: dict[str, dict[float, dict[int, Run]]] = {}
    for config, run in trials:
        cells.setdefault(cell_of(config), {}).setdefault(config.lr, {})[config.seed] = run
    return {
        cell: [Group({"lr": rate}, list(rates[rate].values())) for rate in sorted(rates)]
        for cell, rates in cells.items()
    }
