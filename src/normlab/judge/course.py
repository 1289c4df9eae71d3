"""The outcome of a log that has not diverged. It has no floor, so the course of its curves must tell."""

from typing import Literal, NamedTuple

import numpy as np

from normlab.judge.curves import FEWEST_RECORDS, LASTING, PROGRESS, Curve
from normlab.judge.formatting import count, figure
from normlab.judge.record import Record

# The share of the loss that noise may hide in a stall.
_HIDDEN = 0.05
# A log whose first record comes later than this share of its last step has missed the start of its run.
_LATE_START = 0.1


class Course(NamedTuple):
    outcome: Literal["stalled", "undecided"]
    reason: str
    would_show_trouble: bool = True
    """Whether it means anything that no rule finds any."""


@np.errstate(all="ignore")
def course(record: Record) -> Course:
    curve = record.curve
    assert curve, "a log without a finite loss has diverged"
    fall, goes = curve.fall(), f"The loss goes {_way(curve)}"
    for column, words in (("lr", "learning rate"), ("grad_norm", "gradient norm")):
        values = record.series(column)[1]
        # A log that rounds its numbers shows a small value as 0.
        learns = (fall.sigmas >= 5 and fall.size >= _HIDDEN * curve.scale) or _reward_rises(record)
        if len(values) >= LASTING and not values.any() and not learns:
            return Course("stalled", f"The {words} is 0 at every logged step. {goes}.")
    if not record.loss_should_fall:
        return _by_the_reward(record)
    if len(curve.values) < FEWEST_RECORDS:
        few = count(len(curve.values), "record")
        return Course("undecided", f"{goes}, but the log has only {few}, too few to judge by.", False)
    if spike := next((spike for spike in record.spikes if spike.end is None), None):
        step = curve.steps[spike.start]
        return Course("undecided", f"The loss spikes at step {step} and {curve.aftermath(spike)}.")
    if curve.progresses() or _validation_progresses(record):
        return Course("undecided", f"{goes}.")
    level = goes if record.rise else f"The loss stays near {figure(float(np.median(curve.values)))}"
    if starts_late(record):
        return Course("undecided", f"{level}, but the log starts late, when a healthy run moves slowly too.")
    if record.last < record.limits.min_steps:
        steps = count(record.last, "step")
        return Course("undecided", f"{level}, but the run is too short to tell: {steps}.", False)
    if (fall.sigmas > 2.5 and fall.size > PROGRESS * curve.scale) or fall.at_most > _HIDDEN * curve.scale:
        return Course("undecided", f"{level}, but it is noisy enough to hide slow progress.")
    return Course(
        "stalled", f"{level}: there is no progress between steps {curve.steps[0]} and {record.last}."
    )


def starts_late(record: Record) -> bool:
    steps = record.steps
    return len(steps) > 1 and steps[0] > max(_LATE_START * record.last, 2 * np.median(np.diff(steps)))


def _by_the_reward(record: Record) -> Course:
    reward, kl = record.curve_of("reward"), record.curve_of("kl")
    if reward is None:
        reason = "The loss stays at 0 or around it, as under GRPO or PPO, so it shows nothing. The log has no reward."
        return Course("undecided", reason, False)
    rises = _reward_rises(record)
    reason = (
        "A policy's loss need not fall, so it shows nothing. "
        f"The mean reward {'rises' if rises else 'goes'} {_between_its_ends(reward)}"
        f"{'' if rises else ', with no clear rise'}."
    )
    return Course("undecided", f"{reason} The KL goes {_between_its_ends(kl)}." if kl else reason, rises)


def _between_its_ends(curve: Curve) -> str:
    """By means, since the median of a reward of 0 or 1 says little."""
    fifth = max(len(curve.values) // 5, min(LASTING, len(curve.values) // 2), 1)
    return f"from {figure(curve.values[:fifth].mean())} to {figure(curve.values[-fifth:].mean())}"


def _reward_rises(record: Record) -> bool:
    reward = record.curve_of("reward")
    if reward is None or len(reward.values) < FEWEST_RECORDS:
        return False
    return Curve(reward.steps, -reward.values).progresses()


def _way(curve: Curve) -> str:
    start, middle = f"from {figure(curve.first)} at step {curve.steps[0]}", curve.steps[len(curve.steps) // 2]
    if curve.tail == 1:
        return f"{start} to {figure(curve.end)} at step {curve.steps[-1]}"
    return f"{start} to about {figure(curve.level_at(middle))} by step {middle} and {figure(curve.end)} at the end"


def _validation_progresses(record: Record) -> bool:
    """Evaluations use the same data each time, so they show progress that the batches' noise hides."""
    curve = record.curve_of("val_loss")
    if curve and len(curve.values) < FEWEST_RECORDS:
        return curve.first - curve.end > PROGRESS * curve.scale
    return bool(curve and curve.progresses())
