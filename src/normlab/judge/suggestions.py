"""Fixes as overrides, and as whole commands that repeat the run with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from normlab.config.overrides import command, key_of, spell
from normlab.errors import RunError
from normlab.judge.early_call import collapsed
from normlab.judge.log_advice import log_fixes
from normlab.judge.outcome import Outcome
from normlab.judge.overfitting import overfitting_advice
from normlab.judge.record import Record
from normlab.judge.remedies import Diagnosis, Fix
from normlab.judge.symptoms import Symptom
from normlab.runs import Run

# These belong to the sweep: with them a command would run the experiment's other parts, or set the run aside.
_NOT_REPEATED = ("experiment", "fresh", "jobs")
_MOST_ANCESTORS = 100


@dataclass(frozen=True)
class Suggestion:
    title: str
    overrides: list[str]
    """What to change. Empty where no setting helps, and for a run from the user's own loop."""
    reason: str
    command: str | None
    """The whole command, with the run's other settings."""


def suggest(record: Record, outcome: Outcome, found: list[Symptom]) -> list[Suggestion]:
    run = record.run
    if run.is_log:
        return [Suggestion(advice, [], why, line) for advice, why, line in log_fixes(record, outcome, found)]
    unfinished = run.summary["status"] not in ("finished", "stopped")
    if outcome == "learned" or not record.last:
        return []
    with np.errstate(all="ignore"):
        diagnosis = Diagnosis(record, found, collapsed(run, record.limits))
        faults, remedies = list(diagnosis.faults()), list(diagnosis.remedies())
        # A run that has yet to take its steps cannot be called too slow.
        is_early = outcome == "undecided" and unfinished and not diagnosis.broken
        alternatives = [] if is_early else list(diagnosis.alternatives())
    if run.summary.get("source") == "probe":
        fixes = [*faults, *remedies, *(Fix(advice, {}, why) for advice, why in overfitting_advice(found))]
        fixes += alternatives
        return [Suggestion(fix.advice, [], fix.reason, None) for fix in fixes if fix.advice]
    if remedies:
        # Each fault alone can kill the run, so one suggestion mends them all.
        changes = {key: value for fix in remedies for key, value in fix.changes.items()}
        remedies = [Fix("", changes, " ".join(fix.reason for fix in remedies))]
    asked = _asked(run)
    return [_suggestion(fix, run.config, asked) for fix in (*faults, *remedies, *alternatives)]


def own_overrides(run: Run) -> list[str] | None:
    """The overrides that repeat this run alone; None for a run from the user's own loop."""
    overrides = run.summary.get("overrides")
    if not isinstance(overrides, list) or run.summary.get("source") == "probe":
        return None
    return [override for override in map(str, overrides) if key_of(override) not in _NOT_REPEATED]


def _suggestion(fix: Fix, config: dict[str, Any], asked: list[str] | None) -> Suggestion:
    changed = {key: value for key, value in fix.changes.items() if config.get(key) != value}
    changes = [spell(key, value) for key, value in changed.items()]
    if asked is None or not changes:
        return Suggestion(" ".join(changes) or fix.advice, changes, fix.reason, None)
    # Another method does not take the old one's parameters.
    dropped = {*changed, "resume", "resume_step"}
    kept = [one for one in asked if not {key_of(one), key_of(one).partition(".")[0]} & dropped]
    return Suggestion(" ".join(changes), changes, fix.reason, command([*kept, *changes]))


def _asked(run: Run) -> list[str] | None:
    """The overrides that give this run's settings from scratch: a branch's own, after those of its parents."""
    chain: list[str] = []
    for _ in range(_MOST_ANCESTORS):
        if (overrides := own_overrides(run)) is None:
            return None
        chain = [*overrides, *chain]
        typed = [override.removeprefix("resume=") for override in overrides if key_of(override) == "resume"]
        if not typed:
            return list({key_of(override): override for override in chain}.values())
        # The config is no guide: once a branch has gone on in place, its `resume` names the branch itself.
        lineage = run.summary.get("parent")
        beside = run.path.resolve().parent / str(lineage.get("run") if isinstance(lineage, dict) else None)
        try:
            run = Run(beside if beside.is_dir() else typed[0].strip("'"))
        except RunError:
            return None
    return None
