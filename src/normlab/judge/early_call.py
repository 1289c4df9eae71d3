"""How a run will end, and whether one that failed was broken or only slow."""

from typing import Literal

from normlab.config.judge import Thresholds
from normlab.judge.causes import causes
from normlab.judge.findings import symptoms
from normlab.judge.outcome import decide, divergence, is_dead, starvation
from normlab.judge.record import Record
from normlab.judge.rules_state import STARVED
from normlab.runs import Run

_TOKENS_MERGED = 0.99
_STRAINED = 3.0
_SWOLLEN = 10.0
# Nats above the floor that still count as having reached it.
_AT_THE_FLOOR = 0.05
# A loss that blew up by less than this factor falls back to the floor as the rate decays.
_NO_WAY_BACK = 100.0
_COLLAPSE = {"vanishing", "token_collapse"}
_RATE_DAMAGE = {"blow_up", "exploding", "logit_growth", "attention_collapse"}


def forecast(run: Run, upto: int | None = None) -> Literal["learned", "stalled", "diverged"] | None:
    """The likely outcome, from the steps so far or up to `upto`; None when the record does not say."""
    record = Record(run, upto=upto)
    if not record.last:
        return None
    if divergence(record):
        return "stalled" if _will_fall_back(record) else "diverged"
    gap, before = record.gap(), record.gap(windows_ago=1)
    if gap is None or before is None:
        return None
    if gap <= -record.limits.margin:
        return "learned"
    if gap > -2 * _AT_THE_FLOOR and (starvation(record) > STARVED or _tokens_merged(record)):
        return "stalled"
    # A model learns the floor first and the context second. Late for the one, it lacks time for the other.
    had_time = record.last >= max(record.warmup + record.window, record.limits.dead_after * record.planned)
    if had_time and gap - (before - gap) / 2 > _AT_THE_FLOOR:
        return "stalled"
    return "learned" if had_time or gap < before else None


def collapsed(run: Run, thresholds: Thresholds | None = None) -> bool:
    """Whether the run broke, as opposed to learning, or being too slow to learn in its steps."""
    record = Record(run, thresholds)
    outcome, _ = decide(record)
    too_short = outcome == "undecided" and run.summary["status"] == "finished" and bool(run.layer_columns)
    if outcome != "stalled" and not too_short:
        return outcome == "diverged"
    found, gap = [*causes(record), *symptoms(record)], record.gap()
    later = {symptom.kind for symptom in found if symptom.step > 1}
    # Training itself starved the lower layers, and left the loss on the floor.
    on_the_floor = gap is not None and abs(gap) < 2 * _AT_THE_FLOOR
    if on_the_floor and later & _COLLAPSE and starvation(record) > STARVED:
        return True
    if too_short:
        return False
    if run.summary["status"] == "stopped" or later & _RATE_DAMAGE or is_dead(run):
        return True
    # A deep stack may start with merged tokens; at a tiny rate it then never even reaches the floor.
    early = Record(run, thresholds, upto=record.last // 3).gap()
    if early is None or early > 2 * _AT_THE_FLOOR:
        return False
    if run.layer_columns:
        return any(symptom.kind in _COLLAPSE for symptom in found) or starvation(record) > STARVED
    return early - (record.gap() or 0) < record.limits.margin / 2


def _will_fall_back(record: Record) -> bool:
    decays = record.setting("schedule.final") == 0 and record.last < record.planned
    bounded = (
        not record.broken()[-1] and record.recent(record.loss).max(initial=0) < _NO_WAY_BACK * record.loss[0]
    )
    return bool(decays and bounded)


def _tokens_merged(record: Record) -> bool:
    """Tokens that merge on the way to the floor often part again, unless the stack shows other strain."""
    similarity, sizes = record.grid("token_similarity")[1], record.grid("stream_rms")[1]
    if not (len(similarity) and similarity[-1, -1] > _TOKENS_MERGED):
        return False
    return starvation(record) > _STRAINED or bool(len(sizes) and sizes[-1, -1] > _SWOLLEN * sizes[0, -1])
