"""The overrides worth trying after a failure, chosen from the evidence."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from normlab.analysis.outcome import Outcome
from normlab.analysis.record import Record
from normlab.analysis.signs import Sign
from normlab.analysis.words import figure
from normlab.config.overrides import command, key_of, spell

_LONG_WARMUP = 0.3
_SHORT_WARMUP = 0.05
# These would make the command go on with the failed run, or repeat a whole study.
_NOT_REPEATED = ("resume", "resume_step", "fresh", "experiment", "jobs")
_BLOWN = {"exploding", "non_finite", "blow_up", "large_update"}
_COLLAPSED = {"vanishing", "token_collapse", "under_eps"}


@dataclass(frozen=True)
class Suggestion:
    title: str
    overrides: list[str]
    """What to change; empty for a run from the user's own loop, which has no settings."""
    reason: str
    command: str | None
    """The whole command, with the run's other settings."""


@dataclass(frozen=True)
class _Fix:
    advice: str
    changes: dict[str, Any]
    reason: str


def suggest(record: Record, outcome: Outcome, found: list[Sign]) -> list[Suggestion]:
    unfinished = record.run.summary["status"] not in ("finished", "stopped")
    if outcome == "learned" or not record.last or (outcome == "undecided" and unfinished and not found):
        return []
    kinds = {sign.kind for sign in found} | ({"blow_up"} if outcome == "diverged" else set())
    remedies = list(_remedies(record, kinds))
    fixes = [*remedies, *_alternatives(record, kinds)]
    if len(remedies) > 1 and _is_repeatable(record):
        # Each fault alone can kill the run, so the first suggestion mends them all.
        changes = {key: value for fix in remedies for key, value in fix.changes.items()}
        fixes[: len(remedies)] = [_Fix("", changes, " ".join(fix.reason for fix in remedies))]
    return [_suggestion(record, fix) for fix in fixes]


def _remedies(record: Record, kinds: set[str]) -> Iterator[_Fix]:
    """Mend the settings that the evidence speaks against, and keep the method."""
    config, rate, usual = record.run.config, record.setting("lr"), _usual_rate(record)
    if not kinds & (_BLOWN | _COLLAPSED | {"logit_growth", "attention_collapse"}):
        return
    if rate and rate > 3 * usual:
        reason = f"The rate of {rate:g} is {figure(rate / usual)} times what is usual at this width."
        yield _Fix("Lower the rate", {"lr": usual}, reason)
    if "warmup" in config and record.warmup < _SHORT_WARMUP * record.planned:
        reason = f"With {record.warmup} warm-up steps the first updates come at the full rate."
        yield _Fix("Warm up", {"warmup": _LONG_WARMUP}, reason)
    if kinds & _COLLAPSED and config.get("init") == "xavier":
        reason = "Smaller initial weights let the input reach the top, and the gradient the bottom."
        yield _Fix("Start from smaller weights", {"init": "normal"}, reason)
    if kinds & _BLOWN and config.get("clip") == 0:
        yield _Fix("Clip the gradients", {"clip": 1.0}, "Clipping was off while the gradients grew.")


def _alternatives(record: Record, kinds: set[str]) -> Iterator[_Fix]:
    rate = record.setting("lr")
    if record.gap() is None and not kinds:
        yield _Fix(
            "Give a floor", {}, "Pass floor_loss= to Probe, so that learning can be told from stalling."
        )
        return
    if not kinds:
        yield _Fix("Train for longer", {"steps": 3 * record.planned}, "No layer is broken.")
        return
    yield _Fix("Lower the rate", {"lr": _rounded((rate or 1e-3) / 3)}, "Smaller steps.")


def _usual_rate(record: Record) -> float:
    return _rounded(1e-3 * math.sqrt(64 / (record.setting("width") or 64)))


def _rounded(rate: float) -> float:
    return float(f"{rate:.0e}")


def _is_repeatable(record: Record) -> bool:
    summary = record.run.summary
    return summary.get("source") != "probe" and isinstance(summary.get("overrides"), list)


def _suggestion(record: Record, fix: _Fix) -> Suggestion:
    if not _is_repeatable(record) or not fix.changes:
        return Suggestion(fix.advice, [], fix.reason, None)
    changes = [spell(key, value) for key, value in fix.changes.items()]
    # Another method does not take the old one's parameters.
    kept = [
        override
        for override in map(str, record.run.summary["overrides"])
        if not {key_of(override), key_of(override).partition(".")[0]} & {*fix.changes, *_NOT_REPEATED}
    ]
    return Suggestion(" ".join(changes), changes, fix.reason, command([*kept, *changes]))
