"""How a study's tables write a loss, a rate and the rates that learned."""

from collections.abc import Mapping

from normlab.comparisons import Group
from normlab.comparisons.rates import edge_of
from normlab.config import Config
from normlab.experiments.writeup import listed
from normlab.sweeps.best_rate import Score

RATES_THAT_LEARNED = "rates that learned in tuning"


def learned_by_rate(scores: Mapping[float, Score]) -> dict[float, bool]:
    return {rate: score.learned for rate, score in scores.items()}


def range_cell(learned_at: Mapping[float, bool]) -> str:
    rates = list(learned_at)
    places = [index for index, rate in enumerate(rates) if learned_at[rate]]
    if len(places) < 2 or len(places) <= places[-1] - places[0]:
        return ", ".join(f"{rates[index]:g}" for index in places) or "none"
    return f"{rates[places[0]]:g} to {rates[places[-1]]:g}"


def rate_cell(config: Config, learned_at: Mapping[float, bool]) -> str:
    remarks = [f"blocks {config.lr * config.block_lr_scale:g}"] * (config.block_lr_scale != 1)
    if learned_at and (edge := edge_of(config.lr, list(learned_at))):
        remarks.append(f"the {edge} rate tried")
    return f"{config.lr:g}" + f" ({'; '.join(remarks)})" * bool(remarks)


def loss_cell(group: Group) -> str:
    if group.loss is None:
        return "-"
    remarks = [f"the {group.loss.n} that did not diverge"] * bool(group.counts["diverged"])
    stopped = [run.last_step for run in group.runs if run.summary["status"] == "stopped"]
    remarks += [f"stopped as dead at step {listed(stopped)}"] * bool(stopped)
    return f"{group.loss}" + f" ({'; '.join(remarks)})" * bool(remarks)
