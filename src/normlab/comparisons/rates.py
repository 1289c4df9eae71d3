"""A method over its learning rates: the best one, and its loss on seeds that did not choose it."""

import statistics
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from normlab.comparisons.factors import label, order, shown
from normlab.comparisons.groups import Group, best_of, seed_of

RATE = "lr"
# With fewer, two seeds would have to choose for each other.
FEWEST_TO_TAKE_TURNS = 3

Edge = Literal["lowest", "highest", "only"]


@dataclass(frozen=True)
class RateSweep:
    """One method over the rates that it was run at."""

    settings: dict[str, Any]
    groups: list[Group]
    """By rising rate."""
    best: Group | None
    """The rate to use. None when no run has a loss."""
    judged: Group
    """What the method competes with: each seed's run at the rate that other seeds chose."""
    edge: Edge | None
    """Set when the best rate has no tried rate on one side, so that a better one may lie there."""
    sensitivity: float | None
    """Mean over the rates of the capped loss minus the best (Wortsman et al. 2023, arXiv:2309.14322)."""

    @property
    def label(self) -> str:
        return label(self.settings, list(self.settings)) or "all runs"


def rate_sweep(groups: Sequence[Group]) -> RateSweep:
    """The groups differ in their rate alone."""
    tried = sorted(groups, key=lambda group: group.settings[RATE])
    settings = {key: value for key, value in tried[0].settings.items() if key != RATE}
    if not (rates := [group for group in tried if group.losses]):
        return RateSweep(settings, tried, None, tried[0], None, None)
    # Only these can rank the rates: a seed that ran at some of them would lend those its own luck.
    complete = [seed for seed in rates[0].capped_losses if all(seed in rate.capped_losses for rate in rates)]
    best = _chosen_by(complete, rates) if complete else best_of(rates) or rates[0]
    # A rate whose runs crashed or still go on says nothing about that side of the grid.
    scored = {group.settings[RATE]: group.capped_loss for group in tried if group.capped_loss is not None}
    sensitivity = statistics.fmean(scored.values()) - min(scored.values()) if len(scored) > 1 else None
    judged = _held_out(rates, complete, best) if len(rates) > 1 else best
    return RateSweep(settings, tried, best, judged, edge_of(best.settings[RATE], list(scored)), sensitivity)


def edge_of(rate: float, tried: Sequence[float]) -> Edge | None:
    """None for a rate with others on both sides."""
    if len(tried) == 1:
        return "only"
    if rate == min(tried):
        return "lowest"
    return "highest" if rate == max(tried) else None


def _chosen_by(seeds: Sequence[Hashable], rates: Sequence[Group]) -> Group:
    return min(rates, key=lambda rate: sum(rate.capped_losses[seed] for seed in seeds))


def _held_out(rates: Sequence[Group], complete: Sequence[Hashable], best: Group) -> Group:
    """The complete seeds stand in a ring, and each one's rate is chosen by those less than half way round from it.

    So no two seeds choose for each other. If they did, as in leaving one out, their losses would be correlated,
    and a t test would find a difference in pure noise several times as often as it should.
    """
    # The other seeds choose for none.
    at = {seed_of(run): best for run in best.runs if complete and seed_of(run) not in complete}
    for place, seed in enumerate(complete if len(complete) >= FEWEST_TO_TAKE_TURNS else ()):
        following = [*complete[place + 1 :], *complete[:place]]
        at[seed] = _chosen_by(following[: len(following) // 2], rates)
    runs = {seed_of(run): run for rate in rates for run in rate.runs if at.get(seed_of(run)) is rate}
    if not any(seed in rate.capped_losses for seed, rate in at.items()):
        return Group(best.settings, best.runs, best.metric, tuned=best, chose_rate=True)
    used = [rate.settings[RATE] for rate in rates if rate in at.values()]
    settings = best.settings | {RATE: "/".join(map(shown, used)) if len(used) > 1 else used[0]}
    return Group(settings, [runs[seed] for seed in sorted(runs, key=order)], best.metric, tuned=best)


def rate_warnings(sweeps: Sequence[RateSweep]) -> Iterator[str]:
    for sweep in sweeps:
        if sweep.best and sweep.edge:
            rate = shown(sweep.best.settings[RATE])
            yield (
                f"{sweep.label}: the best rate, {rate}, is at the edge of the grid (the {sweep.edge} one tried), "
                "so a better one may exist."
            )
    grids = {
        tuple(one.settings[RATE] for one in sweep.groups if one.capped_loss is not None) for sweep in sweeps
    }
    if len(grids - {()}) > 1:
        yield "The methods have results at different rates, so their LR sensitivities are not comparable."
