"""A fair comparison of runs: by what differs, over seeds, each method at its own best rate."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from normlab.comparisons import factors, remarks
from normlab.comparisons.baseline import baseline_settings
from normlab.comparisons.differences import against_baseline, against_best, blocks_of
from normlab.comparisons.factors import CODE, Settings, identity, label, order
from normlab.comparisons.groups import Difference, Group, best_of, ending, seed_of, split
from normlab.comparisons.names import display_names
from normlab.comparisons.rates import RATE, RateSweep, rate_sweep, rate_warnings
from normlab.judge.record import number
from normlab.runs import Run


@dataclass(frozen=True)
class Comparison:
    keys: list[str]
    """What tells the groups apart; never `seed`."""
    metric: str
    groups: list[Group]
    rivals: list[Group]
    """The groups; or, where several methods were run at several rates, each method's `RateSweep.judged`."""
    differences: list[Difference]
    """Each rival against the baseline, or else the best, of its task and scale.

    With a baseline that names a rate, each group.
    """
    comparisons: int
    """How many the differences are corrected for."""
    rates: list[RateSweep]
    """Empty unless some method ran at several rates."""
    warnings: list[str]
    """Why the comparison may be unfair."""
    notes: list[str]
    """What else differs because it follows from a key, and how failures were counted."""
    baseline: Settings
    """The settings of the groups that the others are held against. Empty when those are the best."""
    best: list[Group]
    """The best of each set of groups that compete."""
    best_within: list[str]
    """The keys that tell those sets apart."""

    @property
    def is_in_nats(self) -> bool:
        """The loss of a user's own loop, or in another tool's log, may be of any kind."""
        sources = {run.summary.get("source") or "train" for group in self.groups for run in group.runs}
        return sources == {"train"}

    @property
    def has_seeds(self) -> bool:
        """Other tools' logs have none."""
        return not all(run.is_log for group in self.groups for run in group.runs)


def compare(runs: Iterable[Run], pool_code: bool = False, baseline: Sequence[str] = ()) -> Comparison:
    """With `pool_code`, runs that differ only in their seed and their code count as seeds of one setting.

    `baseline` holds terms such as "placement=pre".
    """
    runs = list(runs)
    table = factors.settings_table(runs)
    code_warnings = list(remarks.code_warnings(runs, table, pool_code))
    for settings in table if pool_code else ():
        settings.pop(CODE, None)
    keys = factors.factors(runs, table)
    has_validation = any(number(run.summary.get("val_loss")) is not None for run in runs)
    # Among logs, one that has a validation loss must not leave all others without a loss.
    if all(run.is_log for run in runs):
        has_validation &= all(
            run.summary["val_loss"] is not None or ending(run) == "diverged" for run in runs
        )
    metric = "val_loss" if has_validation else "train_loss"
    groups, repeats = _group(runs, table, keys, metric)
    rates = _rate_sweeps(groups, keys)
    rivals, rival_keys = groups, keys
    if len(rates) > 1:
        rivals, rival_keys = [sweep.judged for sweep in rates], [key for key in keys if key != RATE]
    by_run = dict(zip(runs, table, strict=True))
    blocks = blocks_of(rivals, rival_keys, by_run)
    bests = [best.tuned or best for block in blocks if len(block) > 1 and (best := best_of(block))]
    within = [
        key
        for key in rival_keys
        if len(split(rivals, [key])) > 1 and all(len(split(block, [key])) == 1 for block in blocks)
    ]
    warnings = [
        *remarks.unfairness(runs, table),
        *code_warnings,
        *remarks.confounds(groups, keys),
        *rate_warnings(rates),
        *repeats,
    ]
    if chosen := baseline_settings(baseline, table, display_names(runs)):
        contenders = (groups, keys) if RATE in chosen else (rivals, rival_keys)
        family, unmatched = against_baseline(*contenders, chosen, by_run)
        if unmatched:
            warnings.append(
                f"No group with {label(chosen, list(chosen))} has the same data, objective, model size and budget as "
                f"{'; '.join(group.label for group in unmatched)}, so no difference is given."
            )
    else:
        family = against_best(blocks)
    notes = [
        *factors.consequences(table, keys),
        *remarks.counting_notes(groups),
        *remarks.log_notes(runs, metric),
    ]
    return Comparison(
        keys,
        metric,
        groups,
        rivals,
        family.differences,
        family.size,
        rates,
        warnings,
        notes,
        chosen,
        bests,
        within,
    )


def _group(
    runs: Sequence[Run], table: Sequence[Settings], keys: list[str], metric: str
) -> tuple[list[Group], list[str]]:
    members: dict[Hashable, tuple[Settings, dict[Hashable, Run]]] = {}
    repeats = []
    # Of two runs with one seed, the one that reached its end counts.
    for run, settings in sorted(
        zip(runs, table, strict=True), key=lambda pair: ending(pair[0]) in ("crashed", "unfinished")
    ):
        _, by_seed = members.setdefault(
            identity(settings, keys), ({key: settings.get(key) for key in keys}, {})
        )
        seed = seed_of(run)
        if seed in by_seed:
            repeats.append(
                f"{run.path} repeats the settings and seed of {by_seed[seed].path}, so it is not counted."
            )
        by_seed.setdefault(seed, run)
    groups = [
        Group(settings, [by_seed[seed] for seed in sorted(by_seed, key=order)], metric)
        for settings, by_seed in members.values()
    ]
    return sorted(groups, key=lambda group: [order(value) for value in group.settings.values()]), repeats


def _rate_sweeps(groups: list[Group], keys: list[str]) -> list[RateSweep]:
    rated = (group for group in groups if number(group.settings.get(RATE)) is not None)
    methods = split(rated, [key for key in keys if key != RATE])
    return list(map(rate_sweep, methods)) if any(len(tried) > 1 for tried in methods) else []
