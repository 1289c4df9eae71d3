"""Each cell's best rate, from the runs that tried them."""

import math
from collections.abc import Callable, Iterable

from normlab.comparisons import Group
from normlab.config import Config
from normlab.config.keys import request_of
from normlab.runs import Run
from normlab.sweeps.best_rate import Score, best_rate, contenders, leading_rate, next_to_best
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
    scores, further = scores_by_cell(trials), []
    for config, _ in trials:
        if config.lr == best_rate(tried := scores[cell_of(config)]):
            ends = Search.of(config, None, None, math.inf)
            if rate := next_to_best(contenders(tried), ends.low, ends.high, within=math.inf):
                further.append(varied(config, lr=rate))
    return further


def best_rates(trials: Iterable[TuningRun], back_off: float = 0) -> dict[str, float]:
    """By `cell_of`. A cell that diverged at every rate gets the lowest."""
    return {cell: _chosen(scores, back_off) for cell, scores in scores_by_cell(trials).items()}


def _chosen(scores: dict[float, Score], back_off: float) -> float:
    """The best rate often lies at the edge of stability, where it fails on other seeds."""
    rates, best = list(scores), leading_rate(scores)
    for lower, rate, higher in zip(rates, rates[1:], rates[2:], strict=False):
        if back_off and rate == best and scores[lower].learned and not scores[higher].learned:
            return lower if scores[lower].loss - scores[best].loss <= back_off else best
    return best


def scores_by_cell(trials: Iterable[TuningRun]) -> dict[str, dict[float, Score]]:
    """Lowest rate first. Parts may share a run, which counts once."""
    cells: dict[str, dict[float, dict[int, Run]]] = {}
    for config, run in sorted(trials, key=lambda trial: trial[0].lr):
        cells.setdefault(cell_of(config), {}).setdefault(config.lr, {})[config.seed] = run
    return {
        cell: {rate: _score(Group({}, list(seeds.values()))) for rate, seeds in rates.items()}
        for cell, rates in cells.items()
    }


def _score(seeds: Group) -> Score:
    loss = seeds.capped_loss if seeds.losses and seeds.capped_loss else math.inf
    return Score(loss, seeds.counts["learned"] == len(seeds.runs))
