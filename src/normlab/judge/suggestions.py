"""Fixes as overrides, and as whole commands that repeat the run with them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from normlab.config.overrides import command, spell
from normlab.judge.causes import Cause, Evidence
from normlab.judge.remedies import Fix, alternatives, remedies
from normlab.judge.settings import SettingsReview


@dataclass(frozen=True)
class Suggestion:
    title: str
    reason: str
    command: str | None = None
    """The whole command, with the run's other settings."""
    changes: dict[str, Any] = field(default_factory=dict)
    """Empty where no setting helps, and for a run from the user's own loop."""
    settings: dict[str, Any] | None = None
    """What `command` sets."""

    @property
    def overrides(self) -> list[str]:
        return [spell(key, value) for key, value in self.changes.items()]


def suggest(seen: Evidence, cause: Cause | None) -> list[Suggestion]:
    """The most promising first."""
    with np.errstate(all="ignore"):
        together, alone = list(remedies(seen, cause)) if cause else [], list(alternatives(seen, cause))
    settings = seen.settings
    if not settings.are_known:
        # Of two changes to the rate, the first is the better founded.
        fixes = {tuple(fix.changes) or fix.advice: fix for fix in reversed([*together, *alone]) if fix.advice}
        return [Suggestion(fix.advice, fix.reason) for fix in (*together, *alone) if fix in fixes.values()]
    together, alone = (
        [
            fix
            for fix in fixes
            if not fix.changes or (settings.new(fix.changes) and settings.accepts(fix.changes))
        ]
        for fixes in (together, alone)
    )
    changes = {key: value for fix in together for key, value in fix.changes.items()}
    # A reason whose change a later fix has replaced no longer holds.
    standing = [fix for fix in together if fix.changes.items() <= changes.items()]
    first = [Fix(standing[0].advice, " ".join(fix.reason for fix in standing), changes)] if standing else []
    suggestions: dict[str, Suggestion] = {}
    for suggestion in (_spelled_out(fix, settings) for fix in (*first, *alone)):
        suggestions.setdefault(suggestion.title, suggestion)
    return list(suggestions.values())


def _spelled_out(fix: Fix, settings: SettingsReview) -> Suggestion:
    changes = settings.new(fix.changes)
    asked = settings.changed(fix.changes) if changes else None
    # A value that the run had without effect is a change too.
    changes |= {
        key: asked[key]
        for key in fix.changes
        if asked and key in asked.keys() - (settings.from_scratch or {})
    }
    title = " ".join(spell(key, value) for key, value in changes.items()) or fix.advice
    typed = asked and command(spell(key, value) for key, value in asked.items())
    return Suggestion(title, fix.reason, typed or None, changes, asked)
