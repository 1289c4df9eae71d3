"""The post-mortem of a run: its events in order, and what to try next."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from normlab.config import search_path
from normlab.config.judge import Thresholds
from normlab.judge.causes import Cause, Evidence, find_cause
from normlab.judge.causes_foreign import find_foreign_cause
from normlab.judge.checked import checked_notes
from normlab.judge.course import course
from normlab.judge.early_call import EarlyCall, early_call
from normlab.judge.findings import symptoms
from normlab.judge.formatting import count, name_layers, printable
from normlab.judge.log_advice import ends_on_an_overflow, log_fixes, log_notes
from normlab.judge.outcome import Outcome, decide, is_only_slow
from normlab.judge.precursors import precursors
from normlab.judge.record import Record
from normlab.judge.suggestions import Suggestion, suggest
from normlab.judge.symptoms import Symptom
from normlab.runs import Run
from normlab.runs.columns import LARGEST_FUSED_LOGIT
from normlab.runs.folder import EVIDENCE

_TOO_SLOW = "the run is too slow for its budget"
_NO_CHECK = "none of the checks below found a fault"
_IN_WORDS = {
    "vanishing": "vanishing gradients",
    "exploding": "exploding values",
    "non_finite": "a NaN or an infinity",
    "spike": "a spike",
    "token_collapse": "tokens that become alike",
    "attention_collapse": "attention that saturates",
    "logit_growth": "growing logits",
    "idle_layers": "idle layers",
    "overfitting": "a rising validation loss",
    "router_collapse": "experts that get no tokens",
    "no_targets": "a batch without targets",
    "not_updated": "parameters that are never updated",
    "rounded_updates": "updates that are rounded away",
    "massive_activation": "activations too large for fp16",
    "fp16_overflow": "an overflow of fp16",
    "weight_jump": "a jump in the weights",
    "blow_up": "a loss that blows up",
    "rise": "a rising loss",
    "zero_lr": "a learning rate of 0",
    "zero_gradient": "a gradient of 0",
    "zero_loss": "a loss of exactly 0",
    "missing_loss": "a loss that is no longer logged",
    "reward_fall": "a falling reward",
    "kl_jump": "a jump in the KL",
}


@dataclass(frozen=True)
class Event:
    kind: str
    """A finding's kind, or that of a precursor, such as large_update or blow_up."""
    step: int
    earliest: int
    """Before `step` when the column is measured only now and then."""
    layers: list[int]
    text: str
    tied: bool
    """The record cannot tell whether this came before or after the previous event."""
    first_layers: list[int] | None = None
    """Where it showed at `step`, if it is of a kind that spreads; `layers` are all that it ever reaches."""

    @property
    def when(self) -> str:
        return f"step {self.step}" if self.earliest >= self.step else f"steps {self.earliest}-{self.step}"

    @property
    def title(self) -> str:
        first = self.first_layers or self.layers
        where = f", {name_layers(first)}" if first else ""
        where += f" (later {name_layers(self.layers)})" if first != self.layers else ""
        return f"{self.when}{where}: {self.kind}{' (possibly before the event above)' if self.tied else ''}"


@dataclass(frozen=True)
class Explanation:
    name: str
    outcome: Outcome
    headline: str
    events: list[Event]
    suggestions: list[Suggestion]
    """The most promising first."""
    notes: list[str]
    """What the record lacks or leaves in doubt, and the early call in words."""
    cause: Cause | None = None
    call: EarlyCall | None = None
    """For a run that has not ended."""

    @property
    def trouble_since(self) -> int:
        """The first step at which anything may have been wrong."""
        return min([*(event.earliest for event in self.events), self.cause.since if self.cause else 1])

    def text(self, width: int = 100) -> str:
        def wrapped(words: str, indent: str = "") -> str:
            return textwrap.fill(
                printable(words),
                width,
                initial_indent=indent,
                subsequent_indent=indent,
                break_on_hyphens=False,
            )

        lines = [printable(self.name), wrapped(self.headline), *map(wrapped, self.notes)]
        if self.events:
            layers = " (layer 0 is on the input side)" * any(event.layers for event in self.events)
            lines += ["", f"What happened, in order{layers}:"]
        for event in self.events:
            lines += [f"  {event.title}", wrapped(event.text, " " * 6)]
        if self.suggestions:
            lines += ["", "Worth trying next:"]
        for rank, suggestion in enumerate(self.suggestions, 1):
            lines += [f"  {rank}. {suggestion.title}", wrapped(suggestion.reason, " " * 6)]
            # Never wrapped, so that it can be copied.
            lines += [f"      {printable(suggestion.command)}"] if suggestion.command else []
        return "\n".join(lines)


@search_path.reading_once()
@np.errstate(all="ignore")
def explain(run: Run, thresholds: Thresholds | None = None) -> Explanation:
    record = Record(run, thresholds)
    outcome, reason = decide(record)
    findings = symptoms(record)
    found = sorted([*precursors(record), *findings], key=lambda symptom: symptom.step)
    if record.is_sampled:
        headline = f"{_without_cause(record, outcome, found)} {reason}"
        advice = [Suggestion(*fix) for fix in log_fixes(record, outcome, found)]
        return Explanation(
            run.name, outcome, headline, _events(found), advice, list(log_notes(record, found))
        )
    if not record.last:
        return Explanation(run.name, outcome, f"Undecided. {reason}", [], [], _notes(record))

    call = early_call(record) if run.summary["status"] in ("running", "interrupted") else None
    # A run that has yet to take its steps cannot be called too slow.
    is_early = outcome == "undecided" and run.summary["status"] != "finished"
    looks_well = not findings and (is_early or _has_progressed(record))
    if call and not call.is_tentative:
        looks_well = call.outcome == "learned"
    seen = Evidence(record, found)
    if record.is_foreign:
        cause = find_foreign_cause(seen, outcome)
    else:
        cause = find_cause(seen, outcome == "learned" or (outcome == "undecided" and looks_well))
    if cause is None or cause.kind in ("layer_fault", "extreme_setting", "overfitting", "router_collapse"):
        # Healthy runs have jumps and large updates too, so those are shown only where they lead to a cause.
        found = [one for one in found if one in findings or one.is_abrupt or one.kind == "blow_up"]
    needs_advice = cause or not (outcome == "learned" or is_early)
    opening = _with_cause(record, outcome, cause) if cause else _without_cause(record, outcome, found)
    headline = " ".join(filter(None, [opening, cause.evidence if cause else "", reason]))
    suggestions = suggest(seen, cause) if needs_advice else []
    notes = [*_notes(record), *([call.text] if call else [])]
    return Explanation(run.name, outcome, headline, _events(found), suggestions, notes, cause, call)


def _has_progressed(record: Record) -> bool:
    """Without a floor, a loss that has fallen by a tenth is all that speaks for a run."""
    curve = record.curve
    return record.gap() is None and curve is not None and curve.fall().size > 0.1 * curve.scale


def _learned(record: Record) -> str:
    return "Learned after its loss blew up" if record.blown().any() else "Learned"


def _with_cause(record: Record, outcome: Outcome, cause: Cause) -> str:
    if outcome == "learned":
        return f"{_learned(record)}, although {cause.clause}."
    if outcome == "undecided":
        return f"Undecided, but {cause.clause}."
    is_slow = (
        outcome == "stalled" and is_only_slow(record) and cause.kind not in ("layer_fault", "overfitting")
    )
    opening = f"Stalled: {_TOO_SLOW}" if is_slow else outcome.capitalize()
    if cause.kind == "extreme_setting":
        return f"{opening}, perhaps because {cause.clause}; the record itself shows no cause."
    return f"{opening}, because {cause.clause}."


def _without_cause(record: Record, outcome: Outcome, found: list[Symptom]) -> str:
    word, is_log = outcome.capitalize(), record.is_sampled
    first = found and f"{_IN_WORDS[found[0].kind]} {found[0].place(int(record.setting('depth') or 0))}"
    sign = f"; the first sign of trouble is {first}" if first else ""
    if outcome == "learned":
        if record.blown().any():
            return f"{_learned(record)}{sign}."
        clear = f"and {_NO_CHECK}" if record.is_foreign else "with no sign of trouble"
        return f"Learned, despite {first}." if first else f"Learned, {clear}."
    if outcome == "undecided":
        if is_log and not first and (ends_on_an_overflow(record) or not course(record).would_show_trouble):
            return "Undecided: this log does not show whether the run is healthy."
        if record.is_foreign and not first:
            return f"Undecided, and {_NO_CHECK}."
        where = "in the curves looks wrong" if is_log else "on record looks wrong"
        return f"Undecided{sign or f', and nothing {where}'}."
    if not is_log and outcome == "stalled" and is_only_slow(record):
        return f"Stalled, but not broken: {_TOO_SLOW}."
    if outcome == "stalled" and found and found[0].kind in ("zero_lr", "zero_gradient"):
        what = "learning rate" if found[0].kind == "zero_lr" else "gradient"
        return f"Stalled, because the {what} is 0, starting {found[0].when}."
    unknown = "a log cannot show why" if is_log else "the record shows no cause"
    return f"{word}, and {unknown}{sign}."


def _events(found: list[Symptom]) -> list[Event]:
    ties = [False, *(_are_tied(*pair) for pair in pairwise(found))]
    return [
        Event(one.kind, one.step, one.earliest, one.layers, one.evidence, tied, one.first_layers)
        for one, tied in zip(found, ties, strict=False)
    ]


def _are_tied(symptom: Symptom, later: Symptom) -> bool:
    # Within one step a NaN's origin is known to come before its spread.
    return later.earliest <= symptom.step and not symptom.kind == later.kind == "non_finite"


def _notes(record: Record) -> list[str]:
    summary = record.run.summary
    notes = list(map(str, summary.get("notes") or [])) if summary.get("source") == "probe" else []
    if summary["status"] == "crashed":
        notes.append(
            f"The process crashed after step {record.last}: {summary.get('error', 'no error on record')}"
        )
    elif summary["status"] in ("running", "interrupted"):
        notes.append(f"The run is {summary['status']} at step {record.last}, so this verdict may change.")
    if record.last and not record.run.layer_columns:
        notes.append("Nothing was recorded per layer (probe.every=0), so no layer can be named.")
    if "stop" in summary and (path := record.run.path / EVIDENCE).exists():
        notes.append(f"The batch and the weights of the stopped step are in {path}, for normlab.inspect.")
    if record.last and record.is_foreign:
        notes += checked_notes(record)
    return [*notes, *_kernel_notes(record)]


def _kernel_notes(record: Record) -> Iterator[str]:
    if len(exact := record.series("exact_attention")[0]):
        yield (
            f"From step {exact[0]} on, {count(len(exact), 'step')} had attention logits too large for PyTorch's fused "
            "kernel. They were taken again on the exact path, so their gradients are the model's own."
        )
    config = record.run.config
    is_fused = config.get("attention") == "standard" and config.get("attention.fused") is not False
    if not (record.last and is_fused) or record.run.summary.get("attention_checked"):
        return
    in_backward = record.broken()[-1] and math.isfinite(record.loss[-1]) and config.get("precision") != "fp16"
    if in_backward or (record.grid("attn_max_logit")[1] > LARGEST_FUSED_LOGIT).any():
        yield (
            "The gradients may be wrong: the fused attention kernel fails at huge logits, and this run's steps "
            "were not checked for that. To find out, train again with attention.fused=false."
        )
