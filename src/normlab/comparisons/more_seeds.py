"""The commands that train more seeds for the differences that the seeds so far leave open.

No number of seeds is promised to settle one: its interval includes zero, and then no number may.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, islice

from normlab.comparisons.comparison import Comparison
from normlab.comparisons.factors import SEED
from normlab.comparisons.groups import NOT_APART, Difference, Group
from normlab.config.overrides import command, key_of, spell
from normlab.judge.settings import own_overrides

# One seed shows no spread, and so many give a first estimate of it.
FIRST_SEEDS = 3


def seeds_for_an_interval(one: Difference) -> int | None:
    """How many each side needs for a first interval. None if the difference has one, or needs none."""
    return seeds_lacking(one) if one.verdict.startswith(NOT_APART) else None


def seeds_lacking(one: Difference) -> int | None:
    """The same, whether or not the outcomes already differ."""
    if not one.delta or one.delta.half_width is not None:
        return None
    return FIRST_SEEDS - (0 if one.group.chose_rate or one.against.chose_rate else one.delta.n)


def seed_advice(comparison: Comparison) -> tuple[list[str], list[str]]:
    """Sentences on the differences that are left open, and the commands that train more seeds for them."""
    unsettled = [one for one in comparison.differences if one.verdict.startswith(NOT_APART)]
    lines = []
    if any(one.group.chose_rate or one.against.chose_rate for one in unsettled):
        lines.append(
            f"Seeds that chose a rate cannot also judge it. {FIRST_SEEDS} new ones at the best rate give an interval."
        )
    elif any(map(seeds_for_an_interval, unsettled)):
        lines.append(f"One seed gives no interval. {FIRST_SEEDS} seeds give a first one.")
    if any(one.verdict == NOT_APART for one in unsettled):
        if not comparison.baseline and comparison.comparisons > len(comparison.differences):
            lines.append("With --baseline there are fewer comparisons to correct for than among all pairs.")
        lines.append(
            "Where an interval includes zero, there may be no difference for any number of seeds to find. "
            "Twice the seeds would measure it more closely."
        )
    return lines, _commands(unsettled, comparison.keys)


def _commands(differences: Iterable[Difference], keys: Sequence[str]) -> list[str]:
    """Sweeps that give both sides of each difference the same new seeds, beside the runs that they have."""
    wanted: dict[Group, int] = defaultdict(int)
    for one in differences:
        if one.delta and _overrides(one.group) and _overrides(one.against):
            for group in (side.tuned or side for side in (one.against, one.group)):
                wanted[group] = max(wanted[group], seeds_for_an_interval(one) or one.delta.n)
    taken = {run.config.get(SEED) for group in wanted for run in group.runs}
    unused = (str(seed) for seed in count() if seed not in taken)
    new = list(islice(unused, max(wanted.values(), default=0)))
    sweeps = [_overrides(group) | {SEED: ",".join(new[:more])} for group, more in wanted.items()]
    for key in keys:
        sweeps = _merged(sweeps, key)
    return [command(["-m", *(f"{key}={value}" for key, value in sweep.items())]) for sweep in sweeps]


def _overrides(group: Group) -> dict[str, str]:
    """Empty where no command makes another seed: a branch has its parent's, and a user's loop is their own."""
    run = group.runs[0]
    if (asked := own_overrides(run)) is None or run.summary.get("parent"):
        return {}
    kept = [one for one in asked if key_of(one) not in (SEED, "out", "resume", "resume_step")]
    return {key_of(one): one.partition("=")[2] for one in [*kept, spell("out", str(run.path.parent))]}


def _merged(sweeps: list[dict[str, str]], key: str) -> list[dict[str, str]]:
    """Sweeps that differ in this key alone become one."""
    alike = defaultdict(list)
    for sweep in sweeps:
        alike[key in sweep, frozenset(item for item in sweep.items() if item[0] != key)].append(sweep)
    return [
        same[0] | ({key: ",".join(dict.fromkeys(one[key] for one in same))} if has_key else {})
        for (has_key, _), same in alike.items()
    ]
