"""Events in the course of a log's curves. In a run of normlab's, the floor and the layers say more."""

from collections.abc import Iterator

import numpy as np

from normlab.judge.curves import FEWEST_RECORDS, LASTING, Curve, final_stretch, running_median
from normlab.judge.formatting import figure
from normlab.judge.record import Record, Steps
from normlab.judge.symptoms import Symptom, earliest

# A loss that fell to 0 step by step was learned by heart, and one that drops there from this high was not.
_FAR_FROM_ZERO = 0.05
_SIGMAS, _REWARD_LOST = 5, 0.25
# A healthy policy's KL grows by orders of magnitude from its start near 0, but gradually.
_KL_JUMP, _KL_LEVEL = 100, 1.0


def _event(kind: str, steps: Steps, at: int, evidence: str) -> Symptom:
    return Symptom(kind, int(steps[at]), [], evidence, earliest(steps, steps[at]))


def rise(record: Record) -> Iterator[Symptom]:
    """A loss that ends well above its best level, without a blow-up or a spike to account for it."""
    curve = record.curve
    if not (curve and record.rise) or record.blown()[-1] or any(one.end is None for one in record.spikes):
        return
    step, best = curve.best
    evidence = f"The loss rose again from about {figure(best)} near step {step}, and ends at about {figure(curve.end)}."
    yield _event("rise", curve.steps, curve.above_for_good(best + record.rise / 2), evidence)


def zeros(record: Record) -> Iterator[Symptom]:
    """A schedule may end at 0, but one that stays there was shorter than its run."""
    for kind, column, words, meaning in (
        ("zero_lr", "lr", "learning rate", "At that rate no weight changes."),
        ("zero_gradient", "grad_norm", "gradient norm", "Nothing is learned without a gradient."),
        ("zero_loss", "loss", "loss", "Some tools log a NaN so, or a batch without targets."),
    ):
        steps, values = record.series(column)
        stretch = final_stretch(values == 0)
        if stretch < max(LASTING, len(values) // 20):
            continue
        if column == "loss" and not (record.loss_should_fall and values[-stretch - 1] > _FAR_FROM_ZERO):
            continue
        # Where the loss goes on falling, the log has rounded a small gradient to 0.
        later = np.isfinite(record.loss) & (record.steps >= steps[-stretch])
        if (
            column == "grad_norm"
            and later.any()
            and Curve(record.steps[later], record.loss[later]).progresses()
        ):
            continue
        evidence = f"The logged {words} is 0 from step {steps[-stretch]} to the end. {meaning}"
        yield _event(kind, steps, -stretch, evidence)


def missing_loss(record: Record) -> Iterator[Symptom]:
    end = record.run.summary.get("log_end", 0)
    if len(record.steps) > 1 and end > record.last + 2 * np.diff(record.steps).max():
        evidence = (
            f"The loss ends at step {record.last}, but the log goes on to step {end}. Some tools, pandas among "
            "them, write nothing for a NaN."
        )
        yield Symptom("missing_loss", record.last + 1, [], evidence, record.last + 1)


def reward_fall(record: Record) -> Iterator[Symptom]:
    reward = record.curve_of("reward")
    if reward is None or len(reward.values) < FEWEST_RECORDS:
        return
    length = max(len(reward.values) // 10, LASTING)
    skipped = len(reward.values) % length
    levels = reward.values[skipped:].reshape(-1, length).mean(1)
    best, lost = int(levels.argmax()), levels.max() - levels[-1]
    error = np.diff(reward.values).std() / length**0.5
    if lost > max(_SIGMAS * error, _REWARD_LOST * max(abs(levels[best]), np.ptp(levels))):
        at = skipped + length * (len(levels) - final_stretch(levels < levels[best] - lost / 2))
        evidence = (
            f"The mean reward falls from {figure(levels[best])} near step "
            f"{reward.steps[skipped + best * length + length // 2]} to {figure(levels[-1])} at the end."
        )
        yield _event("reward_fall", reward.steps, at, evidence)


def kl_jump(record: Record) -> Iterator[Symptom]:
    steps, kl = record.series("kl")
    if len(kl) < FEWEST_RECORDS or not np.isfinite(kl[0]):
        return
    before = np.insert(running_median(np.abs(kl), 2 * FEWEST_RECORDS + 1)[:-1], 0, np.inf)
    # The KL of the first records is 0, which is no level to jump from.
    high = np.flatnonzero(~(kl <= np.maximum(_KL_JUMP * before, _KL_LEVEL)) & (before > 0) | np.isnan(kl))
    if len(high):
        at = int(high[0])
        evidence = (
            f"The KL from the reference policy jumps from about {figure(before[at])} to {figure(kl[at])}, and ends "
            f"at about {figure(float(np.median(kl[-LASTING:])))}."
        )
        yield _event("kl_jump", steps, at, evidence)


RULES = (rise, zeros, missing_loss, reward_fall, kl_jump)
