"""A study's leaderboard: every model sorted by loss, against a baseline, with its rates, size and step time."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from normlab.comparisons import Group, compare, corrected, difference
from normlab.comparisons.factors import shown
from normlab.comparisons.groups import best_of
from normlab.experiments.cells import RATES_THAT_LEARNED, learned_by_rate, loss_cell, range_cell, rate_cell
from normlab.experiments.tuning import TuningRun, cell_of, scores_by_cell
from normlab.judge.formatting import count
from normlab.report import tables
from normlab.report.figures.ranking import Ranked, ranking
from normlab.sweeps import timing


def leaderboard(
    final: Sequence[TuningRun], tuning: Sequence[TuningRun], baseline: Mapping[str, Any] | None, folder: Path
) -> str:
    """The section of the write-up. Without a baseline among the runs, the best model takes its place."""
    configs = {run.path: config for config, run in final}
    comparison = compare(list({run.path: run for _, run in final}.values()))
    groups = sorted(comparison.groups, key=lambda group: group.capped_loss or float("inf"))
    named = [group for group in groups if baseline and baseline.items() <= group.runs[0].config.items()]
    against = named[0] if named else best_of(groups) or groups[0]
    keys = _identifying([key for key in (*(baseline or ()), *comparison.keys) if key != "lr"], groups)
    title = _name(against, keys) if named else "the best"
    tried, rows, ranked = scores_by_cell(tuning), [], []
    others = [group for group in groups if group is not against]
    # Without a baseline any model could have come out best, so every pair counts.
    family = corrected(
        [difference(group, against) for group in others], len(others) if named else math.comb(len(groups), 2)
    )
    differences = dict(zip(others, family.differences, strict=True)) | {against: difference(against, against)}
    times = timing.step_ms([configs[group.runs[0].path] for group in groups])
    for group, ms in zip(groups, times, strict=True):
        run, found = group.runs[0], differences[group]
        config, delta = configs[run.path], None if group is against else found.delta
        learned_at = learned_by_rate(tried.get(cell_of(config), {}))
        verdict = "-" if group is against else f"{delta:+.3f}, {found.verdict}" if delta else found.verdict
        row = [_name(group, keys), loss_cell(group), verdict, group.outcomes, rate_cell(config, learned_at)]
        row += [range_cell(learned_at)] * bool(tuning)
        rows.append([*row, f"{group.parameters or 0:,}", f"{ms:.0f}"])
        ranked.append(Ranked(row[0], delta, group is against, found.verdict, config.lr, learned_at))
    header = [", ".join(keys), "validation loss", f"against {title}", "outcomes", "lr"]
    header += [RATES_THAT_LEARNED] * bool(tuning) + ["parameters", "ms a step"]
    ranking(ranked, title).save(folder / "ranking", formats=("png", "csv"))
    return (
        f"![ranking](ranking.png)\n\n{tables.markdown_table(tables.TextTable('', header, rows))}\n\n"
        f"The floor is {against.floor:.3f}. Differences are paired by seed, and their intervals are corrected for "
        f"{count(family.size, 'comparison')} (Holm 1979). "
        f"The time of a step is {timing.DEFINITION}."
    )


def _identifying(keys: Sequence[str], groups: Sequence[Group]) -> list[str]:
    """The first keys that tell the models apart. The others only follow from them."""
    keys = list(dict.fromkeys(keys))
    return next(
        (keys[:n] for n in range(1, len(keys)) if len({_name(g, keys[:n]) for g in groups}) == len(groups)),
        keys,
    )


def _name(group: Group, keys: Sequence[str]) -> str:
    run = group.runs[0]
    labels = run.summary.get("labels", {})
    return ", ".join(labels.get(key) or shown(run.config.get(key)) for key in keys)
