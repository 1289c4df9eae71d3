"""The few sentences at the top of the page: how the runs ended, which did best, and which failed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product

from normlab.comparisons import Group, ending
from normlab.comparisons.differences import against_best
from normlab.comparisons.groups import NOT_APART, RECOVERED, best_of, count_endings
from normlab.comparisons.names import typed_label
from normlab.judge import Explanation, collapsed, name_layers
from normlab.judge.formatting import count, listed
from normlab.judge.record import Record, number
from normlab.report.findings import findings_of
from normlab.report.run_set import ABSENT, Entry, RunSet
from normlab.runs import Run

_MOST_PATTERNS = 3
_MOST_NAMED = 3
# A random search has as many values as runs. Pairing the thresholds of two such settings takes cubic memory.
_FEW_VALUES = 12


def sentences(run_set: RunSet, explanations: Mapping[Run, Explanation]) -> list[str]:
    entries = run_set.entries
    if len(entries) < 2:
        told = [explanations[entry.run] for entry in entries]
        return [line for one in told for line in (one.headline, *one.notes)]
    keys = f" that differ in {listed(run_set.keys)}" if run_set.keys else ""
    return [
        f"{len(entries)} runs{keys}: {outcome_counts(entries)}.",
        *_best(run_set),
        *_failures(run_set, explanations),
        *_blow_ups(entries),
        *_undecided(entries),
        *_early_calls([explanations[entry.run] for entry in entries if entry.run in explanations]),
        *_crashes(entries),
    ]


def outcome_counts(entries: Iterable[Entry]) -> str:
    return count_endings(entry.ending for entry in entries)


def has_collapsed(run: Run) -> bool:
    """For an undecided run: whether the frontier counts it as collapsed."""
    return ending(run) == "undecided" and collapsed(run)


def why_undecided(run: Run) -> str | None:
    """The cause, in words that runs with the same cause share. None for a run with another ending."""
    if ending(run) != "undecided":
        return None
    record = Record(run)
    if not record.last:
        return "no step is on record"
    if record.floor is None and record.gap() is None:
        return "there is no floor to judge by"
    if record.last < record.limits.min_steps:
        state = f"the loss is not {record.limits.margin:g} nats under the floor"
        if collapsed(run):
            state = "training has collapsed onto the floor"
        return (
            f"{state}, but a run of fewer than {record.limits.min_steps} steps (judge.min_steps) counts as stalled "
            "only once its first layer's gradient has died"
        )
    return "the record allows no verdict"


def describe_loss(run_set: RunSet, group: Group) -> str:
    """For example "validation loss 2.510 ± 0.030 over 3 seeds, 0.70 under the floor"."""
    if not group.loss:
        return "no loss"
    seeds = f" over {group.loss.n} seeds" if group.loss.n > 1 else ""
    if group.loss.n < len(group.runs):
        seeds = f" over the {group.loss.n} of its {len(group.runs)} seeds that have one"
    gap = None if group.floor is None else group.loss.mean - group.floor
    floor = "" if gap is None else f", {abs(gap):.2f} {'under' if gap < 0 else 'above'} the floor"
    return f"{run_set.loss_label.lower()} {group.loss}{seeds}{floor}"


def ranking(run_set: RunSet) -> list[tuple[Group, str | None]]:
    """From the best down, each with what to say when a filter leaves it first. Nothing, if it did not learn."""
    comparison = run_set.comparison
    chose_rate = {sweep.best for sweep in comparison.rates if sweep.edge != "only"}

    def words(group: Group) -> str | None:
        if not group.counts["learned"]:
            return None
        caveat = "Its seeds also chose its rate, so its" if group in chose_rate else "Its"
        loss = describe_loss(run_set, replace(group, chose_rate=group in chose_rate))
        return f"Of these, the lowest loss is that of {_named(group)}: {loss}. {caveat} lead may be chance."

    scored = sorted((one for one in comparison.groups if one.losses), key=lambda one: one.capped_loss or 0)
    best = best_of(comparison.rivals)
    overall = [(best, sentence) for sentence in _best(run_set) if best]
    return [*overall, *((group, words(group)) for group in scored)]


def _named(group: Group) -> str:
    outcomes = f" ({group.outcomes})" * (set(group.shown_endings) != {"learned"})
    return typed_label(group.settings, group.runs) + outcomes


def _best(run_set: RunSet) -> Iterator[str]:
    comparison = run_set.comparison
    best = best_of(comparison.rivals)
    floors = {round(entry.floor, 6) for entry in run_set.entries if entry.floor is not None}
    # Losses on different texts or tasks have no best.
    if not best or not best.loss or not best.counts["learned"] or len(floors) > 1 or not run_set.swept:
        return
    sentence = f"The best is {_named(best)}: {describe_loss(run_set, best)}."
    # Against every rival: the tables' differences stay within one scale. Where they have a pair, theirs holds.
    in_tables = {frozenset((one.group, one.against)): one for one in comparison.differences}
    close = [
        one
        for one in against_best([comparison.rivals]).differences
        if one.group.counts["learned"]
        and not one.group.counts["diverged"]
        and not in_tables.get(frozenset((one.group, best)), one).is_apart
    ]
    if close and best.chose_rate:
        sentence += " Its seeds also chose its rate, so its lead over the others that learned may be chance."
    elif close and best.loss.n == 1:
        sentence += " With one seed, its lead over the others that learned may be chance."
    elif close:
        names = [typed_label(one.group.settings, one.group.runs) for one in close]
        rivals = listed(names) if len(names) <= _MOST_NAMED else f"{len(names)} others"
        alike = all(one.group.outcomes == best.outcomes for one in close)
        sentence += f" It {NOT_APART} from {rivals}{' by its loss' * (not alike)}."
    yield sentence


def _failures(run_set: RunSet, explanations: Mapping[Run, Explanation]) -> Iterator[str]:
    """The simplest conditions under which no run learned, widest first."""
    judged = {entry for entry in run_set.entries if entry.is_judged}
    failed = {entry for entry in judged if not entry.has_learned}
    if failed and failed == judged:
        which = "" if len(judged) == len(run_set.entries) else " with a verdict"
        yield f"No run{which} has learned.{_first_finding(failed, explanations)}"
        return
    every = {key: dict(_conditions(run_set, key, judged)) for key in run_set.swept}
    without_verdict = {words: held - judged for found in every.values() for words, held in found.items()}
    conditions = {key: [(words, held & judged) for words, held in every[key].items()] for key in every}
    patterns = [([words], held) for found in conditions.values() for words, held in found if held <= failed]
    patterns += [
        ([one[0], other[0]], both)
        for first, second in combinations(conditions, 2)
        if min(len(run_set.values[first]), len(run_set.values[second])) <= _FEW_VALUES
        for one, other in product(conditions[first], conditions[second])
        if not (one[1] <= failed or other[1] <= failed) and (both := one[1] & other[1]) <= failed
    ]
    left = set(failed)
    for _ in range(_MOST_PATTERNS):
        words, held = max(patterns, key=lambda pattern: len(pattern[1] & left), default=([], set()))
        if not held & left:
            break
        left -= held
        run = "run" if len(judged) == len(run_set.entries) else "judged run"
        who = {1: f"The {run}", 2: f"Both {run}s"}.get(len(held), f"All {len(held)} {run}s")
        rest = set.intersection(*(without_verdict[part] for part in words))
        also = f" With these settings there {'is' if len(rest) == 1 else 'are'} also {outcome_counts(rest)}."
        first = _first_finding(held, explanations)
        yield f"{who} with {' and '.join(words)} {_how(held)}.{first}{also if rest else ''}"
    if left:
        who = count(len(left), "other run" if left < failed else "run")
        yield f"{who} {_how(left)}.{_first_finding(left, explanations)}"


def _how(entries: set[Entry]) -> str:
    endings = {entry.ending for entry in entries}
    return endings.pop() if len(endings) == 1 else f"failed ({outcome_counts(entries)})"


def _conditions(run_set: RunSet, key: str, judged: set[Entry]) -> Iterator[tuple[str, set[Entry]]]:
    values = [value for value in run_set.values[key] if value != ABSENT]
    ordered = all(number(entry.run.config.get(key)) is not None for entry in judged)
    for index, value in enumerate(values):
        spans = {"=": {value}}
        if ordered and 0 < index < len(values) - 1:
            spans |= {" ≥ ": set(values[index:]), " ≤ ": set(values[: index + 1])}
        for sign, span in spans.items():
            yield f"{key}{sign}{value}", {entry for entry in run_set.entries if entry.settings[key] in span}


def _first_finding(entries: set[Entry], explanations: Mapping[Run, Explanation]) -> str:
    """The commonest first finding of the runs."""
    findings = [findings_of(entry.run, explanations.get(entry.run)) for entry in entries]
    firsts = [min(found, key=lambda one: one.step) for found in findings if found]
    if not firsts:
        return ""
    kinds = sorted(found.kind for found in firsts)
    kind = max(kinds, key=kinds.count)
    same = [found for found in firsts if found.kind == kind]
    early, late = min(found.step for found in same), max(found.step for found in same)
    when = f"step {early}" if early == late else f"steps {early} to {late}"
    if all(found.first_layers for found in same):
        alike = len({tuple(found.first_layers) for found in same}) == 1
        start = name_layers(layer for found in same for layer in found.first_layers)
        when += f" {'in' if alike else 'within'} {start}"
    elif reached := name_layers(layer for found in same for layer in found.layers):
        when += f" and later reaches {reached}"
    share = "The" if len(same) == len(entries) else f"In {len(same)} of the {len(entries)}, the"
    return f" {share} first finding is {kind}, which starts at {when}."


def _blow_ups(entries: list[Entry]) -> Iterator[str]:
    if names := [entry.label for entry in entries if entry.ending == RECOVERED]:
        which = f": {listed(names)}" * (len(names) <= _MOST_NAMED)
        yield f"{count(len(names), 'run')} learned only after the loss had blown up{which}."


def _undecided(entries: list[Entry]) -> Iterator[str]:
    for why, times in Counter(filter(None, (why_undecided(one.run) for one in entries))).most_common():
        yield f"{count(times, 'run')} {'is' if times == 1 else 'are'} undecided: {why}."


def _early_calls(explanations: list[Explanation]) -> Iterator[str]:
    """Calls of one kind, made at about the same share of the steps, are equally reliable."""
    calls = Counter((one.call.words, one.call.reliability) for one in explanations if one.call)
    for (words, reliability), times in sorted(calls.items()):
        yield f"Early call: {count(times, 'unfinished run')} {words}. {reliability}"


def _crashes(entries: list[Entry]) -> Iterator[str]:
    errors = Counter(str(one.run.summary.get("error")) for one in entries if one.ending == "crashed")
    for error, times in errors.most_common(_MOST_NAMED):
        yield f"{count(times, 'run')} crashed with: {error}"
