"""What another tool's log leaves open, and what to try after reading it."""

from collections.abc import Iterator

import numpy as np

from normlab.judge.course import starts_late
from normlab.judge.formatting import count, figure
from normlab.judge.overfitting import overfitting_advice
from normlab.judge.record import Record
from normlab.judge.symptoms import Symptom
from normlab.runs.log_curves import LIGHTNING, TRAINER
from normlab.runs.logs import LogRun

_TRAINER_LINE = (
    'Trainer(..., callbacks=[normlab.integrations.transformers.ProbeCallback(out="results/runs")])'
)
_LIGHTNING_LINE = 'Trainer(..., callbacks=[normlab.integrations.lightning.ProbeCallback(out="results/runs")])'
_LOOP_LINE = 'with normlab.Probe(model, out="results/runs") as probe:  # probe.step(loss) after backward()'
_MOST_PLACES = 5
_UNSTABLE = {"blow_up", "non_finite", "exploding", "rise", "kl_jump", "reward_fall"}


def ends_on_an_overflow(record: Record) -> bool:
    """Too few records follow to tell it from a NaN that lasts."""
    return not np.isfinite(record.series("grad_norm")[1][-1:]).all()


def log_notes(record: Record, found: list[Symptom]) -> Iterator[str]:
    run = record.run
    assert isinstance(run, LogRun)
    columns = run.summary["columns"]
    yield "Columns read: " + ", ".join(f"{role} from {name!r}" for role, name in columns.items()) + "."
    yield from run.summary["notes"]
    if places := {one.step: place for one in found[:_MOST_PLACES] if (place := run.place(one.step))}:
        yield "In the log, " + ", ".join(f"step {step} is at {place}" for step, place in places.items()) + "."
    if starts_late(record):
        yield f"The log starts at step {record.steps[0]}, and says nothing of the steps before."
    spacing = int(np.median(np.diff(record.steps))) if len(record.steps) > 1 else 1
    if record.last + spacing < record.planned:
        yield f"The log ends at step {record.last} of the {record.planned} that were planned."
    steps, norms = record.series("grad_norm")
    if len(overflows := steps[~np.isfinite(norms)]) and not record.broken()[-1]:
        doubt = " The log ends on one, so it may also be a NaN that lasts." * ends_on_an_overflow(record)
        yield (
            f"The gradient norm is not finite at {count(len(overflows), 'logged step')}, first at step "
            f"{overflows[0]}. Under fp16 that is an overflow, and the loss scaler skips the step.{doubt}"
        )
    if run.summary["written_by"] == TRAINER:
        instead = (
            "so the gradient norm was searched for NaNs too"
            if len(norms)
            else "and no gradient norm shows it"
        )
        yield f"By default the Trainer replaces a NaN loss with the recent mean, {instead}."
    unknown = [
        "which layer failed first",
        "whether the model learned, as it has no floor to compare the loss with",
    ]
    unknown += [f"what happened between its records, which are {spacing} steps apart"] * (spacing > 1)
    unknown += ["whether the model overfits, as it has too few validation losses"] * (
        len(run.series("val_loss")[0]) < 3
    )
    yield f"This log cannot tell {'; '.join(unknown[:-1])}; or {unknown[-1]}."


def log_fixes(record: Record, outcome: str, found: list[Symptom]) -> Iterator[tuple[str, str, str | None]]:
    """Advice, its reason, and a line to copy."""
    kinds = {symptom.kind: symptom for symptom in reversed(found)}
    rates = record.run.series("lr")[1]
    if "zero_lr" in kinds:
        reason = "Check the optimiser's rate, and that the schedule is as long as the run."
        yield "Give the run a learning rate above 0", reason, None
    elif "zero_gradient" in kinds or "zero_loss" in kinds:
        reason = "Labels that are all masked give no gradient, and neither do rewards that are equal within each group."
        yield "Check the targets of a batch, and whether its loss is finite", reason, None
    elif outcome == "stalled":
        reason = (
            "The loss stays level if the weights are frozen, if the optimiser was given other parameters, or if "
            "the rate is far too high or too low."
        )
        yield "Check that the weights change", reason, None
    if outcome == "diverged" or not _UNSTABLE.isdisjoint(kinds):
        peak = f"The rate reached {figure(np.nanmax(rates))}. " if np.isfinite(rates).any() else ""
        reason = f"{peak}Try a third of the rate or less, with a warm-up and with gradient clipping."
        yield "Lower the rate", reason, None
        if "non_finite" in kinds or not np.isfinite(record.run.series("grad_norm")[1]).all():
            yield "Use bf16 if the run used fp16", "fp16 overflows at 65504, and bf16 does not.", None
    elif "spike" in kinds:
        reason = (
            "If a spike did lasting harm, resume from before it, with a lower rate or without those batches."
        )
        yield f"Look at the batches near step {kinds['spike'].step}", reason, None
    yield from ((*advice, None) for advice in overfitting_advice(found))
    reason = "With this line the next run records every layer at every step."
    if record.run.summary["written_by"] == TRAINER:
        yield "Record the layers", reason, _TRAINER_LINE
    elif record.run.summary["written_by"] == LIGHTNING:
        yield "Record the layers", reason, _LIGHTNING_LINE
    else:
        reason += " The Hugging Face Trainer and Lightning each have a ProbeCallback in normlab.integrations."
        yield "Record the layers", reason, _LOOP_LINE
