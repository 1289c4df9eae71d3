"""How a run ended, and whether it is worth going on."""

from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from normlab.config.judge import Thresholds
from normlab.judge.course import course
from normlab.judge.curves import LASTING, PROGRESS, final_stretch
from normlab.judge.findings import find_all
from normlab.judge.formatting import count, figure
from normlab.judge.record import Record
from normlab.judge.rules_foreign import collapse
from normlab.judge.rules_state import STARVED
from normlab.judge.symptoms import Finding
from normlab.runs import Run
from normlab.runs.summary import FindingEntry, Summary
from normlab.runs.summary import Outcome as Outcome

OUTCOMES: tuple[Outcome, ...] = ("learned", "stalled", "diverged", "undecided")
# A median over so few steps reacts at once, yet ignores a lone spike.
_NOW = 3
_LOOK_BACK = 1000
# Stands for a ratio over 0.
_ENDLESS = 1e300


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    findings: list[Finding]
    blew_up: bool
    """The loss blew up at some step. The outcome tells only how the run ended, so it may have learned all the same."""

    def as_summary(self) -> Summary:
        findings = [cast(FindingEntry, asdict(finding)) for finding in self.findings]
        return {"outcome": self.outcome, "reason": self.reason, "findings": findings, "blew_up": self.blew_up}


@np.errstate(all="ignore")
def judge(run: Run, thresholds: Thresholds | None = None) -> Verdict:
    """Judge the record afresh, by the run's own thresholds unless others are given."""
    record = Record(run, thresholds)
    return Verdict(*decide(record), find_all(record), bool(record.blown().any()))


def blew_up(run: Run) -> bool:
    """`judge(run).blew_up`, read from the loss alone. A summary of release 0.1 does not hold it."""
    return bool(Record(run).blown().any())


def has_blown_up(run: Run) -> bool:
    """Whether the loss is now far past its first value, or not finite."""
    record = Record(run, after=max(0, run.last_step - _LOOK_BACK))
    now = record.loss[~record.skipped][-_NOW:]
    return bool(len(now) and (record.broken()[-1] or np.median(now) > record.blow_up_level()))


def is_dead(run: Run, upto: int | None = None) -> bool:
    """Whether going on is pointless. It errs towards no."""
    return _death(Record(run, upto=upto)) is not None


@np.errstate(all="ignore")
def decide(record: Record) -> tuple[Outcome, str]:
    if not len(record.steps):
        return "undecided", "No step is on record."
    if reason := divergence(record):
        return "diverged", reason
    if record.is_sampled:
        return course(record)[:2]
    outcome, reason = _against_the_floor(record)
    if outcome != "diverged" and len(blown := np.flatnonzero(record.blown())):
        worst = blown[record.loss[blown].argmax()]
        reason += f" On the way the loss blew up: it was {figure(record.loss[worst])} at step {record.steps[worst]}."
    return outcome, reason


def _against_the_floor(record: Record) -> tuple[Outcome, str]:
    status = record.run.summary["status"]
    gap, standing = _standing(record)
    if status == "stopped":
        outcome, reason = _death(record) or ("stalled", f"{standing}.")
        return outcome, f"Stopped as dead at step {record.last}. {reason}"
    if lacks_targets(record):
        return (
            "stalled",
            f"{record.empty.sum()} of {count(len(record.steps), 'step')} had no loss to learn from.",
        )
    if status == "finished" and any(collapse(record)):
        return "stalled", f"{standing}."
    if gap is None:
        return "undecided", f"{standing}."
    margin = record.limits.margin
    if gap <= -margin and _owes_it_to_pretraining(record):
        return (
            "undecided",
            f"{standing}, but it was under it before any update, and has not clearly fallen since.",
        )
    if gap <= -margin:
        return "learned", f"{standing}."
    short = f"{standing}, and a run must be {margin:g} under it to count as learned"
    if death := _death(record):
        return death[0], f"{short}. {death[1]}"
    if status != "finished" and (record.last < record.planned or record.setting("steps") is None):
        return "undecided", f"{short}. It has taken only {count(record.last, 'step')} so far."
    if record.last < record.limits.min_steps:
        return "undecided", f"{short}. With {count(record.last, 'step')}, this run is too short to tell."
    return "stalled", f"{short}."


def lacks_targets(record: Record) -> bool:
    return bool(record.empty.mean() > 0.5 or record.empty[-max(record.window, LASTING) :].all())


def _owes_it_to_pretraining(record: Record) -> bool:
    """A pretrained model beats the labels' floor whatever training does to it. A user's own floor is a goal."""
    curve, floor = record.curve, record.floor
    if not (curve and floor and record.run.summary.get("floor_from_labels")):
        return False
    validation = record.series("val_loss")[1]
    has_fallen = curve.progresses() or (
        len(validation) > 1 and validation[-1] < (1 - PROGRESS) * validation[0]
    )
    return curve.first < floor - record.limits.margin and (not has_fallen or record.rise > 0)


def is_only_slow(record: Record) -> bool:
    """Whether the run beats the floor, if by less than the margin. A dead model can too, but lacks the gradient."""
    gap = _standing(record)[0]
    return (
        gap is not None
        and gap < 0
        and starvation(record) <= STARVED
        and record.run.summary["status"] != "stopped"
    )


def _standing(record: Record) -> tuple[float | None, str]:
    """The loss minus the floor, and the same in words."""
    steps, losses = record.series("val_loss")
    # A killed run's last evaluation may be long ago.
    if record.floor is not None and len(steps) and steps[-1] > record.last - record.window:
        gap = float(losses[-1]) - record.floor
        if np.isfinite(gap):
            return gap, f"Validation loss {losses[-1]:.3f} is {_under(gap)} the floor of {record.floor:.3f}"
    span = f"over the last {count(record.window, 'step')}"
    if (training_gap := record.gap()) is not None:
        return training_gap, f"Training loss {span} is {_under(training_gap)} the floor"
    recent = record.recent(record.loss)
    end = figure(float(recent.mean())) if len(recent) else "NaN"
    return (
        None,
        f"The loss starts at {figure(record.loss[0])} and averages {end} {span}; there is no floor to judge by",
    )


def _under(gap: float) -> str:
    return f"{abs(gap):.3f} nats {'under' if gap < 0 else 'above'}"


def divergence(record: Record) -> str | None:
    if (stop := record.run.summary.get("stop")) and stop["step"] == record.last:
        return f"It was stopped before the update of step {stop['step']}: {stop['reason']}."
    broken = record.broken()
    if broken[-1]:
        start = len(broken) - final_stretch(broken)
        what = "gradient" if np.isfinite(record.loss[start]) else "loss"
        return f"The {what} is not finite at step {record.steps[start]}."
    if reason := _mostly_skipped(record):
        return reason
    steps, losses = record.series("val_loss")
    ended = record.run.summary["status"] == "finished" and record.is_whole
    if ended and len(steps) and steps[-1] >= record.last and not np.isfinite(losses[-1]):
        return f"The validation loss is not finite at step {steps[-1]}."
    if (now := record.blown_end()) is not None:
        return f"The loss blew up from {figure(record.starting_loss() or 0)} to {figure(now)} and did not come back."
    return None


def _mostly_skipped(record: Record) -> str | None:
    stuck = record.stuck()
    if stuck.mean() <= 0.5 and stuck[-record.window :].mean() <= 0.5:
        return None
    return (
        f"The updates of {record.skipped.sum()} of {count(len(stuck), 'step')} were skipped because the gradient was "
        f"not finite. From step {record.steps[stuck][0]} on, that is most steps."
    )


def starvation(record: Record) -> float:
    """How many times the first layer's gradient is under the last layer's, typically, of late."""
    _, norms = record.grid("grad_norm", after=record.last - record.window)
    if not len(norms):
        return 1.0
    with np.errstate(all="ignore"):
        ratios = (norms[:, stack][:, -1] / norms[:, stack.start] for stack in record.stacks)
        return max(float(np.median(np.nan_to_num(one, nan=1.0, posinf=_ENDLESS))) for one in ratios)


def _death(record: Record) -> tuple[Outcome, str] | None:
    if not record.last:
        return None
    if record.broken()[-1]:
        return "diverged", divergence(record) or ""
    limits = record.limits
    if record.last < max(limits.dead_after * record.planned, record.warmup + record.window, 40):
        return None
    recent = record.recent(record.loss)
    if record.stuck()[-record.window :].all() or (len(recent) and recent.min() > record.blow_up_level()):
        return "diverged", divergence(record) or ""
    gap, ratio = record.gap(), starvation(record)
    # With half the steps gone there is less time to recover, so less starvation is fatal.
    fatal = limits.dead_ratio / (10 if record.last >= record.planned / 2 else 1)
    if gap is not None and gap > -limits.margin / 3 and ratio > fatal:
        size = (
            "exactly 0"
            if ratio >= _ENDLESS / 2
            else f"typically {figure(ratio)} times smaller than the last's"
        )
        return (
            "stalled",
            f"Over the last {count(record.window, 'step')} the first layer's gradient is {size}.",
        )
    return None
