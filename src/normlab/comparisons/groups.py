"""Runs that differ only in their seed, and how two such groups differ."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from normlab.comparisons.factors import SEED, frozen, identity, label
from normlab.comparisons.intervals import Interval, interval, paired_difference, unpaired_difference
from normlab.judge.outcome import OUTCOMES, blew_up
from normlab.judge.record import Record, number
from normlab.runs import Run

ENDINGS = (*OUTCOMES, "crashed", "unfinished")
NOT_APART = "cannot be told apart"
RECOVERED = "learned after a blow-up"
_SHOWN_ENDINGS = (ENDINGS[0], RECOVERED, *ENDINGS[1:])


def ending(run: Run) -> str:
    """The recorded outcome, or `crashed` or `unfinished` for a run that did not reach its end."""
    status, outcome = run.summary["status"], run.summary["outcome"]
    if status in ("finished", "stopped"):
        return str(outcome) if outcome in OUTCOMES else "undecided"
    return "crashed" if status == "crashed" else "unfinished"


def shown_ending(run: Run) -> str:
    """`ending`, which tells apart a run that learned only after its loss had blown up."""
    found = ending(run)
    return RECOVERED if found == "learned" and blew_up(run) else found


def count_endings(endings: Iterable[str]) -> str:
    """For example "2 learned, 1 stalled"."""
    tally = Counter(endings)
    return ", ".join(f"{tally[name]} {name}" for name in _SHOWN_ENDINGS if tally[name])


def seed_of(run: Run) -> Hashable:
    return frozen(run.config.get(SEED, str(run.path)))


def final_loss(run: Run, metric: str = "val_loss") -> float | None:
    """Diverged, crashed and unfinished runs have none."""
    if ending(run) in ("diverged", "crashed", "unfinished"):
        return None
    if metric == "val_loss":
        return number(run.summary.get("val_loss"))
    record = Record(run)
    if record.is_sampled and record.curve:
        # A log may start mid-run and be sparse, so its end is counted in records, as `explain` does.
        return record.curve.end if record.loss_should_fall else None
    recent = record.recent(record.loss)
    return float(recent.mean()) if len(recent) else None


def capped_loss(run: Run, metric: str = "val_loss") -> float | None:
    """No run counts as worse than its first loss, diverged or not."""
    final, first = final_loss(run, metric), run.series("loss")[1][:1]
    bounds = [loss for loss in (final, *first) if loss is not None and math.isfinite(loss)]
    return min(bounds) if bounds and (final is not None or ending(run) == "diverged") else None


@dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]
    """The value of each differing key; None where the runs lack it."""
    runs: list[Run]
    metric: str = "val_loss"
    """val_loss, or train_loss: the mean over the last steps, for runs that have no validation."""
    tuned: "Group | None" = None
    """Set where the runs were picked from several rates: the group at the best of them."""
    chose_rate: bool = False
    """These very runs chose their rate, so their loss flatters it."""

    @property
    def label(self) -> str:
        return label(self.settings, list(self.settings)) or "all runs"

    @cached_property
    def counts(self) -> dict[str, int]:
        """Runs by ending, zeros included. Those that learned after a blow-up are among those that learned."""
        tally = Counter(map(ending, self.runs))
        return {name: tally[name] for name in ENDINGS}

    @cached_property
    def shown_endings(self) -> list[str]:
        return list(map(shown_ending, self.runs))

    @property
    def outcomes(self) -> str:
        return count_endings(self.shown_endings)

    @cached_property
    def losses(self) -> dict[Hashable, float]:
        """Final losses by seed, of the runs that have one."""
        return {seed_of(run): loss for run in self.runs if (loss := final_loss(run, self.metric)) is not None}

    @cached_property
    def loss(self) -> Interval | None:
        found = interval(self.losses.values())
        return replace(found, half_width=None) if found and self.chose_rate else found

    @property
    def has_spread(self) -> bool:
        """Whether its seeds can give an interval."""
        return len(self.losses) > 1 and not self.chose_rate

    @property
    def floor(self) -> float | None:
        floors = [floor for run in self.runs if (floor := number(run.summary.get("floor_loss"))) is not None]
        return statistics.fmean(floors) if floors else None

    @property
    def parameters(self) -> int | None:
        """The model's number of parameters, where the runs that recorded it agree."""
        counts = {number(run.summary.get("parameters")) for run in self.runs} - {None}
        return int(counts.pop() or 0) if len(counts) == 1 else None

    @cached_property
    def capped_losses(self) -> dict[Hashable, float]:
        return {
            seed_of(run): loss for run in self.runs if (loss := capped_loss(run, self.metric)) is not None
        }

    @property
    def capped_loss(self) -> float | None:
        """The mean that ranks groups."""
        return statistics.fmean(self.capped_losses.values()) if self.capped_losses else None


@dataclass(frozen=True)
class Difference:
    group: Group
    against: Group
    delta: Interval | None
    """The group's loss minus the other's; None when one of them has no loss."""
    paired: bool

    @property
    def is_apart(self) -> bool:
        """Whether the losses differ by more than chance. Survivors' losses flatter a method that often dies."""
        return bool(self.delta and self.delta.excludes_zero and not self._has_diverged)

    @property
    def verdict(self) -> str:
        """better or worse; else the outcomes, if they differ; else why the losses do not decide."""
        sides = self.group, self.against
        if self._has_diverged:
            return "diverged: " + " against ".join(
                f"{one.counts['diverged']} of {len(one.runs)}" for one in sides
            )
        if self.delta is None:
            return "no loss to compare"
        if self.is_apart:
            return "better" if self.delta.mean < 0 else "worse"
        if any(run.is_log for one in sides for run in one.runs):
            return (
                "the same loss"
                if not self.delta.mean
                else f"{'lower' if self.delta.mean < 0 else 'higher'} loss"
            )
        if _shares(self.group) != _shares(self.against):
            return self._outcomes
        if self.group.chose_rate or self.against.chose_rate:
            return f"{NOT_APART} on the seeds that chose the rate"
        return NOT_APART + " with one seed" * (self.delta.half_width is None)

    @property
    def words(self) -> str:
        """The verdict for a reader, after the outcomes if a run stalled or blew up."""
        troubled = {"stalled", RECOVERED} & {*self.group.shown_endings, *self.against.shown_endings}
        if troubled and self.verdict != self._outcomes and not self._has_diverged:
            return f"{self._outcomes}; {self.verdict}"
        return self.verdict

    @property
    def _has_diverged(self) -> bool:
        return bool(self.group.counts["diverged"] or self.against.counts["diverged"])

    @property
    def _outcomes(self) -> str:
        return f"{self.group.outcomes} against {self.against.outcomes}"


def _shares(group: Group) -> dict[str, float]:
    ended = [one for one in group.shown_endings if one not in ("crashed", "unfinished")]
    return {name: amount / len(ended) for name, amount in Counter(ended).items()}


def difference(group: Group, against: Group) -> Difference:
    """Compare by seed where two seeds or more are shared, else as independent samples.

    This is one comparison on its own. Several need `differences.corrected`.
    """
    ours, theirs = group.losses, against.losses
    delta, paired = paired_difference(ours, theirs), True
    if ours and theirs and (delta is None or delta.n < min(2, len(ours), len(theirs))):
        delta, paired = unpaired_difference(list(ours.values()), list(theirs.values())), False
    if delta and (group.chose_rate or against.chose_rate):
        delta = replace(delta, half_width=None)
    return Difference(group, against, delta, paired and delta is not None)


def split(groups: Iterable[Group], keys: Sequence[str]) -> list[list[Group]]:
    """The groups, in sets that agree on the keys."""
    parts: dict[Hashable, list[Group]] = {}
    for group in groups:
        parts.setdefault(identity(group.settings, keys), []).append(group)
    return list(parts.values())


def best_of(groups: Sequence[Group]) -> Group | None:
    """The group with the lowest capped loss, among those in which some run has a loss."""
    scored = [(group.capped_loss, index) for index, group in enumerate(groups) if group.losses]
    return groups[min(scored)[1]] if scored else None
