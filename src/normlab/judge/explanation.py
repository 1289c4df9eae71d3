"""The post-mortem of a run: its events in order, and what to try next."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from normlab.config.judge import Thresholds
from normlab.judge.causes import causes
from normlab.judge.findings import symptoms
from normlab.judge.formatting import count, name_layers, printable
from normlab.judge.log_advice import log_notes
from normlab.judge.log_rules import log_causes
from normlab.judge.outcome import Outcome, decide
from normlab.judge.record import Record
from normlab.judge.suggestions import Suggestion, suggest
from normlab.judge.symptoms import Symptom
from normlab.runs import Run
from normlab.runs.columns import LARGEST_FUSED_LOGIT


@dataclass(frozen=True)
class Event:
    kind: str
    """A finding's kind, or weight_jump, jump, large_update, under_eps, norm_updates, blow_up, rise or zero_lr."""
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
        return f"{self.when}{where}: {self.kind}{' (tied with the event above)' if self.tied else ''}"


@dataclass(frozen=True)
class Explanation:
    name: str
    outcome: Outcome
    headline: str
    events: list[Event]
    suggestions: list[Suggestion]
    """The most promising first."""
    notes: list[str]
    """What the record lacks, or leaves in doubt."""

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


def explain(run: Run, thresholds: Thresholds | None = None) -> Explanation:
    record = Record(run, thresholds)
    outcome, reason = decide(record)
    leading = log_causes(record) if run.is_log else causes(record)
    found = sorted([*leading, *symptoms(record)], key=lambda symptom: symptom.step)
    sound = "No layer shows a fault." if run.layer_columns and outcome in ("learned", "stalled") else ""
    if run.is_log and outcome == "undecided":
        sound = "Nothing in the curves looks wrong."
    events = _events(found)
    trouble = _first_trouble(found, events[0].when) if found else sound
    if found and outcome == "learned" and all(symptom.is_harmless for symptom in found):
        trouble += " It passed and did no harm."
    headline = f"{outcome.capitalize()}. {reason} {trouble}".strip()
    suggestions = suggest(record, outcome, found)
    return Explanation(run.name, outcome, headline, events, suggestions, _notes(record))


def _events(found: list[Symptom]) -> list[Event]:
    ties = [False, *(_are_tied(*pair) for pair in pairwise(found))]
    return [
        Event(one.kind, one.step, one.earliest, one.layers, one.evidence, tied, one.first_layers)
        for one, tied in zip(found, ties, strict=False)
    ]


def _are_tied(symptom: Symptom, later: Symptom) -> bool:
    # Within one step a NaN's origin is known to come before its spread.
    return later.earliest <= symptom.step and not symptom.kind == later.kind == "non_finite"


def _first_trouble(found: list[Symptom], when: str) -> str:
    first, *others = found
    layers = first.first_layers or first.layers
    where = ", which starts" * (layers != first.layers) + f" in {name_layers(layers)}" * bool(layers)
    tied = dict.fromkeys(
        f"another {symptom.kind}" if symptom.kind == first.kind else symptom.kind
        for symptom in others
        if _are_tied(first, symptom)
    )
    tie = f", tied with {' and '.join(tied)}" if tied else ""
    return f"The first event is {first.kind}{where} at {when}{tie}."


def _notes(record: Record) -> list[str]:
    if record.run.is_log:
        return list(log_notes(record))
    summary = record.run.summary
    notes = list(map(str, summary.get("notes") or [])) if summary.get("source") == "probe" else []
    if summary["status"] == "crashed":
        notes.append(
            f"The process crashed after step {record.last}: {summary.get('error', 'no error on record')}"
        )
    elif summary["status"] in ("running", "interrupted"):
        notes.append(f"The run is {summary['status']} at step {record.last}, so this may change.")
    if record.last and not record.run.layer_columns:
        notes.append("Nothing was recorded per layer (probe.every=0), so no layer can be named.")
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
            "were not checked for that. A run with attention.fused=false tells."
        )
