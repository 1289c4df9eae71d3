"""Why someone else's run failed. It may be a fine-tuning, so the rate is blamed only for harm that is on record."""

import numpy as np

from normlab.judge.causes import Cause, Evidence, find_cause, starts_far_off
from normlab.judge.formatting import count, figure
from normlab.judge.outcome import Outcome, lacks_targets
from normlab.judge.rules_foreign import collapse, left_out

_LASTING_HARM = ("vanishing", "token_collapse", "non_finite")
_LARGE_VALUES = ("exploding", "logit_growth", "attention_collapse")
# The share of their norm by which all of a run's steps together move weights that have hardly changed.
_HARDLY, _FEWEST_STEPS = 1e-3, 20


@np.errstate(all="ignore")
def find_foreign_cause(seen: Evidence, outcome: Outcome) -> Cause | None:
    record = seen.record
    if lacks_targets(record):
        return seen.cause("no_targets", "its batches have no targets", seen.first("no_targets"), None)
    if "stop" in record.run.summary and not (
        record.broken()[-1] or record.skipped[-1] or record.blown()[:-1].any()
    ):
        return Cause("stopped_spike", "one step's gradient is far above all before it", since=record.last)
    is_harmed = outcome == "diverged" or (outcome != "learned" and _shows_harm(seen))
    found = find_cause(seen, is_doing_well=not is_harmed)
    cause = _collapse(seen) or found
    if outcome == "diverged":
        if found and found.kind == "layer_fault":
            # Alike tokens do not put a NaN into one layer.
            return found
        return cause or _broken_start(seen) or _left_out(seen)
    return _left_out(seen) or cause or (_rise(seen) if is_harmed else None) or _too_still(seen, outcome)


def _shows_harm(seen: Evidence) -> bool:
    """A spike that passes is none, and neither is a state that a pretrained model brought along."""
    record = seen.record
    if record.rise:
        return True
    is_falling = record.curve is not None and record.curve.progresses()
    if is_falling and record.last < record.limits.min_steps and not record.blown().any():
        return False
    if seen.first(*_LASTING_HARM) or seen.first(*_LARGE_VALUES, after=0 if starts_far_off(record) else 1):
        return True
    # Many steps on the floor, after weights that moved by a tenth of their size in one.
    return (
        not is_falling
        and seen.first("large_update") is not None
        and (record.gap() or -1) > -record.limits.margin
    )


def _collapse(seen: Evidence) -> Cause | None:
    if symptom := next(collapse(seen.record), None):
        return seen.cause("collapse", "the model has collapsed: its tokens become alike", symptom, None)
    return None


def _broken_start(seen: Evidence) -> Cause | None:
    if not ((symptom := seen.first("non_finite")) and symptom.step == 1):
        return None
    broken = seen.record.run.summary.get("non_finite_module")
    place = f" in {broken['module']}" if broken and broken["step"] == 1 else ""
    return Cause("broken_start", f"a NaN or an infinity arises{place} before any update")


def _left_out(seen: Evidence) -> Cause | None:
    if symptom := seen.first("not_updated"):
        verb = "is" if len(seen.record.run.summary["not_updated"]) == 1 else "are"
        return Cause(
            "not_updated", f"{left_out(seen.record)} {verb} not in the optimiser", since=symptom.step
        )
    return None


def _rise(seen: Evidence) -> Cause | None:
    curve = seen.record.curve
    if not (curve and seen.record.rise):
        return None
    step, best = curve.best
    evidence = f"It was about {figure(best)} near step {step}, and ends at about {figure(curve.end)}."
    return Cause("rise", "training raises the loss", evidence, since=step)


def _too_still(seen: Evidence, outcome: Outcome) -> Cause | None:
    record, (steps, ratios) = seen.record, seen.record.grid("update_ratio")
    if seen.first("rounded_updates"):
        precision = record.run.summary.get("weights_precision", "half precision")
        return Cause(
            "rounded_updates", f"most updates are rounded away, as the weights are stored in {precision}"
        )
    if outcome == "learned" or record.run.summary["status"] != "finished" or record.last < _FEWEST_STEPS:
        return None
    gap, is_falling = record.gap(), record.curve is not None and record.curve.progresses()
    if gap is None or gap < -record.limits.margin or is_falling or not np.isfinite(ratios).any():
        return None
    rates = record.series("lr")[1]
    if len(rates) and rates[-1] > rates[:-1].max():
        # It ended within its warm-up.
        return None
    total = np.interp(record.steps, steps, np.nan_to_num(np.fmax.reduce(ratios, axis=1))).sum()
    under_eps = seen.first("under_eps")
    if not (total < _HARDLY or under_eps):
        return None
    evidence = (
        f"Its {count(record.last, 'step')} together move no block's weights by more than about {figure(total)} of "
        "their size, and the loss has not fallen."
    )
    if under_eps:
        return seen.cause("small_updates", "Adam's eps swamps the gradients", under_eps, "adam_eps", evidence)
    return Cause("small_updates", "its weights hardly change", evidence, "lr")
