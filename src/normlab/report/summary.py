"""The few sentences at the top of the page: how the runs ended, which did best, and which failed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations, product

from normlab.compare import ENDINGS
from normlab.compare.groups import NOT_APART, best_of, difference
from normlab.judge import Explanation, name_layers
from normlab.judge.formatting import count
from normlab.judge.record import number
from normlab.report.run_set import Entry, RunSet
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
    keys = f" that differ in {_listed(run_set.keys)}" if run_set.keys else ""
    return [
        f"{len(entries)} runs{keys}: {outcome_counts(entries)}.",
        *_best(run_set),
        *_failures(run_set),
        *_crashes(entries),
    ]


def outcome_counts(entries: list[Entry]) -> str:
    """For example "2 learned, 1 stalled"."""
    counts = Counter(entry.ending for entry in entries)
    return ", ".join(f"{counts[ending]} {ending}" for ending in ENDINGS if counts[ending])


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _best(run_set: RunSet) -> Iterator[str]:
    comparison = run_set.comparison
    best = best_of(comparison.groups)
    floors = {round(entry.floor, 6) for entry in run_set.entries if entry.floor is not None}
    # Losses on different texts or tasks have no best.
    if not best or not best.loss or not best.counts["learned"] or len(floors) > 1 or not run_set.swept:
        return
    seeds = f" over {best.loss.n} seeds" if best.loss.n > 1 else ""
    if best.loss.n < len(best.runs):
        seeds = f" over the {best.loss.n} of its {len(best.runs)} seeds that have one"
    gap = None if best.floor is None else best.loss.mean - best.floor
    floor = "" if gap is None else f", {abs(gap):.2f} {'under' if gap < 0 else 'above'} the floor"
    sentence = f"The best is {best.label}: {run_set.loss_label.lower()} {best.loss}{seeds}{floor}."
    # Against every group: the comparison's own differences stay within one scale, and at the best rates.
    others = [group for group in comparison.groups if group is not best and group.counts["learned"]]
    close = [group.label for group in others if difference(group, best).verdict.startswith(NOT_APART)]
    if close and best.loss.n == 1:
        sentence += " With one seed, its lead over the others that learned may be chance."
    elif close:
        rivals = _listed(close) if len(close) <= _MOST_NAMED else f"{len(close)} others"
        sentence += f" It {NOT_APART} from {rivals}."
    yield sentence


def _failures(run_set: RunSet) -> Iterator[str]:
    """The simplest conditions under which no run learned, widest first."""
    judged = {entry for entry in run_set.entries if entry.is_judged}
    failed = {entry for entry in judged if entry.ending != "learned"}
    if failed and failed == judged:
        which = "" if len(judged) == len(run_set.entries) else " with a verdict"
        yield f"No run{which} has learned.{_first_finding(failed)}"
        return
    conditions = {key: list(_conditions(run_set, key, judged)) for key in run_set.swept}
    patterns = [(words, held) for found in conditions.values() for words, held in found if held <= failed]
    patterns += [
        (f"{one[0]} and {other[0]}", both)
        for first, second in combinations(conditions, 2)
        if min(len(run_set.values[first]), len(run_set.values[second])) <= _FEW_VALUES
        for one, other in product(conditions[first], conditions[second])
        if not (one[1] <= failed or other[1] <= failed) and (both := one[1] & other[1]) <= failed
    ]
    left = set(failed)
    for _ in range(_MOST_PATTERNS):
        words, held = max(patterns, key=lambda pattern: len(pattern[1] & left), default=("", set()))
        if not held & left:
            break
        left -= held
        run = "run" if len(judged) == len(run_set.entries) else "judged run"
        who = {1: f"The {run}", 2: f"Both {run}s"}.get(len(held), f"All {len(held)} {run}s")
        yield f"{who} with {words} {_how(held)}.{_first_finding(held)}"
    if left:
        yield f"{count(len(left), 'other run' if left < failed else 'run')} {_how(left)}.{_first_finding(left)}"


def _how(entries: set[Entry]) -> str:
    endings = {entry.ending for entry in entries}
    return endings.pop() if len(endings) == 1 else f"failed ({outcome_counts(list(entries))})"


def _conditions(run_set: RunSet, key: str, judged: set[Entry]) -> Iterator[tuple[str, set[Entry]]]:
    values = run_set.values[key]
    ordered = all(number(entry.run.config.get(key)) is not None for entry in judged)
    for index, value in enumerate(values):
        spans = {"=": {value}}
        if ordered and 0 < index < len(values) - 1:
            spans |= {" ≥ ": set(values[index:]), " ≤ ": set(values[: index + 1])}
        for sign, span in spans.items():
            yield f"{key}{sign}{value}", {entry for entry in judged if entry.settings[key] in span}


def _first_finding(entries: set[Entry]) -> str:
    """The commonest first finding of the runs."""
    findings = [entry.run.summary["findings"] for entry in entries]
    firsts = [min(found, key=lambda one: one["step"]) for found in findings if found]
    if not firsts:
        return ""
    kinds = sorted(found["kind"] for found in firsts)
    kind = max(kinds, key=kinds.count)
    same = [found for found in firsts if found["kind"] == kind]
    early, late = min(found["step"] for found in same), max(found["step"] for found in same)
    when = f"step {early}" if early == late else f"steps {early} to {late}"
    layers = name_layers(layer for found in same for layer in found["layers"])
    share = "The" if len(same) == len(entries) else f"In {len(same)} of the {len(entries)}, the"
    return f" {share} first finding is {kind}, which starts at {when}{layers and ' and involves ' + layers}."


def _crashes(entries: list[Entry]) -> Iterator[str]:
    errors = Counter(str(one.run.summary.get("error")) for one in entries if one.ending == "crashed")
    for error, times in errors.most_common(_MOST_NAMED):
        yield f"{count(times, 'run')} crashed with: {error}"
