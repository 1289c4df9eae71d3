"""Whether a run that did not learn was broken, or only slow."""

from normlab.judge.findings import symptoms
from normlab.judge.outcome import decide, is_dead, starvation
from normlab.judge.precursors import precursors
from normlab.judge.record import Record
from normlab.judge.rules_state import STARVED
from normlab.runs import Run

# Nats from the floor that still count as being on it.
_AT_THE_FLOOR = 0.1
_COLLAPSE = {"vanishing", "token_collapse"}
_RATE_DAMAGE = {"blow_up", "exploding", "logit_growth", "attention_collapse"}


def collapsed(run: Run) -> bool:
    """Whether the run broke, as opposed to learning, or being too slow to learn in its steps."""
    record = Record(run)
    outcome, _ = decide(record)
    too_short = outcome == "undecided" and run.summary["status"] == "finished" and bool(run.layer_columns)
    if outcome != "stalled" and not too_short:
        return outcome == "diverged"
    found, gap = [*precursors(record), *symptoms(record)], record.gap()
    later = {symptom.kind for symptom in found if symptom.step > 1}
    # Training itself starved the lower layers, and left the loss on the floor.
    on_the_floor = gap is not None and abs(gap) < _AT_THE_FLOOR
    if on_the_floor and later & _COLLAPSE and starvation(record) > STARVED:
        return True
    if too_short:
        return False
    if run.summary["status"] == "stopped" or later & _RATE_DAMAGE or is_dead(run):
        return True
    # A deep stack may start with merged tokens; at a tiny rate it then never even reaches the floor.
    early = Record(run, upto=record.last // 3).gap()
    if early is None or early > _AT_THE_FLOOR:
        return False
    if run.layer_columns:
        return any(symptom.kind in _COLLAPSE for symptom in found) or starvation(record) > STARVED
    return early - (record.gap() or 0) < record.limits.margin / 2
