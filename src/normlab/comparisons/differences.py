"""Which groups compete, and their differences, corrected for how many there are."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from normlab.comparisons.baseline import matches, nearest
from normlab.comparisons.factors import SOURCE, TEXT, Settings, identity, varies
from normlab.comparisons.groups import Difference, Group, best_of, difference, split
from normlab.comparisons.intervals import CONFIDENCE
from normlab.runs import Run

# Losses on different tasks are on different scales.
_TASK_KEYS = (TEXT, "data", "tokenizer", "objective", "masking", "mask_rate", "eval.tokens", SOURCE)
BUDGET_KEYS = ("steps", "batch_size", "seq_len")
# Methods compete at equal scale. Scales compete only when nothing else differs.
_SCALE_KEYS = ("size", "depth", "width", *BUDGET_KEYS)
# Seeds that choose each other's rates in turn are uncorrelated, but not independent. Where all rates are equally
# good, the worst case, simulation finds up to a fifth more in the tails of t than Student's law has.
_TUNED_TAILS = 1.25


@dataclass(frozen=True)
class Family:
    """Differences among which a false `better` or `worse` has a chance of at most 5% in all."""

    differences: list[Difference]
    size: int
    """How many comparisons they are corrected for."""


def corrected(differences: Sequence[Difference], size: int) -> Family:
    """Holm's step-down method (Holm 1979), where the differences are some of `size` that could have been shown.

    Each interval is widened to the level at which its row was tested, so it excludes zero just if the row passed.
    """
    allowed = 1 - CONFIDENCE
    if any(one.group.tuned or one.against.tuned for one in differences):
        allowed /= _TUNED_TAILS
    deltas = {
        at: one.delta for at, one in enumerate(differences) if one.delta and one.delta.half_width is not None
    }
    size = max(size, len(deltas))
    found, left = list(differences), size
    for at in sorted(deltas, key=lambda at: deltas[at].p_value):
        delta = deltas[at].at_level(allowed / left)
        found[at] = replace(found[at], delta=delta)
        left -= delta.excludes_zero
    return Family(found, size)


def against_best(blocks: Iterable[Sequence[Group]]) -> Family:
    """Any group of a block could have come out best, so every pair of them counts as a comparison."""
    differences, size = [], 0
    for block in blocks:
        if best := best_of(block):
            differences += [difference(group, best) for group in block if group is not best]
            size += math.comb(sum(group.has_spread for group in block), 2)
    return corrected(differences, size)


def against_baseline(
    groups: list[Group], keys: list[str], baseline: Settings, settings: Mapping[Run, Settings]
) -> tuple[Family, list[Group]]:
    """The differences, and the groups with no baseline of their task and scale."""
    others = [key for key in keys if key not in baseline]
    differences, unmatched, size = [], [], 0
    for block in blocks_of(groups, others, settings):
        candidates = [group for group in block if matches(_settings_of(group, settings), baseline)]
        if not candidates:
            unmatched += block
            continue
        for group in (group for group in block if group not in candidates):
            tied = nearest(group, candidates, others)
            differences.append(difference(group, best_of(tied) or tied[0]))
            size += sum(group.has_spread and one.has_spread for one in tied)
    return corrected(differences, size), unmatched


def task_keys(table: Sequence[Settings]) -> list[str]:
    """Those that differ, be it only because a size preset brings its own mask rate."""
    every = dict.fromkeys(key for settings in table for key in settings)
    known = [key for key in every if key in _TASK_KEYS or key.partition(".")[0] in _TASK_KEYS]
    return [key for key in known if varies(table, key)]


def blocks_of(groups: list[Group], keys: list[str], settings: Mapping[Run, Settings]) -> list[list[Group]]:
    """The sets of groups that compete: those of one task and one scale."""
    differing = task_keys(list(settings.values()))
    tasks: dict[Hashable, list[Group]] = {}
    for group in groups:
        tasks.setdefault(identity(_settings_of(group, settings), differing), []).append(group)
    scale = [key for key in keys if key in _SCALE_KEYS]
    blocks = [block for task in tasks.values() for block in split(task, scale)]
    return list(tasks.values()) if all(len(block) == 1 for block in blocks) else blocks


def _settings_of(group: Group, settings: Mapping[Run, Settings]) -> Settings:
    # A run that crashed early lacks its text.
    return max((settings[run] for run in group.runs), key=len)
