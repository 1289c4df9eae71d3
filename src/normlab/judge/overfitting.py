"""A validation loss that rises while the training loss does not."""

from collections.abc import Iterator

import numpy as np

from normlab.judge.curves import FEWEST_RECORDS, noise, running_median
from normlab.judge.formatting import figure
from normlab.judge.record import Record
from normlab.judge.symptoms import Symptom

# Shares of the best validation loss. A few evaluations do not show their noise, so they must rise further.
_RISE, _RISE_OF_FEW = 0.05, 0.1
_SIGMAS = 4


def overfitting(record: Record) -> Iterator[Symptom]:
    steps, losses = record.series("val_loss")
    steps, losses = steps[np.isfinite(losses)], losses[np.isfinite(losses)]
    if len(losses) < 3 or not (training := record.curve) or not record.loss_should_fall:
        return
    best = int(losses.argmin())
    if len(losses) < FEWEST_RECORDS:
        rise, least = losses[-1] - losses[best], _RISE_OF_FEW * abs(losses[best])
    else:
        # One lucky or unlucky evaluation is no trend.
        levels = running_median(losses, 3)[2:]
        rise, least = levels[-1] - levels.min(), max(_RISE * abs(losses[best]), _SIGMAS * noise(losses))
    then, now = training.level_at(int(steps[best])), training.level_at(int(steps[-1]))
    if rise > least and best < len(steps) - 1 and now <= then + training.noise:
        evidence = (
            f"The validation loss is lowest at step {steps[best]}, at {figure(losses[best])}, and then rises to "
            f"{figure(losses[-1])}, while the training loss goes from about {figure(then)} to {figure(now)}."
        )
        yield Symptom("overfitting", int(steps[best + 1]), [], evidence, int(steps[best]) + 1)


def overfitting_advice(found: list[Symptom]) -> Iterator[tuple[str, str]]:
    for symptom in (symptom for symptom in found if symptom.kind == "overfitting"):
        reason = "The validation loss is lowest there. With more data or regularisation the run could go on."
        yield f"Keep the checkpoint nearest to step {symptom.earliest - 1}", reason
