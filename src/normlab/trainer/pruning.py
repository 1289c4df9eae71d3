"""Which checkpoints outlive `checkpoint.keep`, because they are evidence of what went wrong."""

import math
import shutil
from bisect import bisect_right

import numpy as np

from normlab.config import Config
from normlab.judge.findings import symptoms
from normlab.judge.record import Record
from normlab.runs import Run
from normlab.runs import folder as names

# Judging reads the whole history, so a long run is judged so many times, and not at every checkpoint.
_LOOKS = 50
# Of the steps that cannot be judged yet, a checkpoint is kept from each of so many parts.
_PARTS = 3


class Pruner:
    def __init__(self, config: Config) -> None:
        self._keep = config.checkpoint.keep if config.checkpoint.every else 1
        self._config, self._between_looks = config, config.steps // _LOOKS
        self._looked_at: int | None = None
        self._evidence: set[int] = set()

    def prune(self, run: Run, now: int, ended: bool) -> None:
        # Later ones remain from before the run went back to an earlier step.
        paths = {step: path for step, path in run.checkpoints.items() if step <= now}
        steps = list(paths)
        if len(steps) > self._keep:
            if ended or self._looked_at is None or now - self._looked_at >= self._between_looks:
                self._looked_at, self._evidence = now, _before_trouble(run, steps, ended)
            unjudged = set() if ended else self._unjudged(run, steps, self._looked_at)
            for step in set(steps[: -self._keep]) - self._evidence - unjudged - _proven(run, steps):
                paths[step].unlink()
        for partial in (run.path / names.CHECKPOINTS).glob("*" + names.PARTIAL_SUFFIX):
            partial.unlink()
        for shards in (run.path / names.CHECKPOINTS).glob("step-*" + names.SHARDS_SUFFIX):
            if not any(shards.with_suffix(suffix).exists() for suffix in (".pt", ".unusable")):
                shutil.rmtree(shards, ignore_errors=True)

    def _unjudged(self, run: Run, steps: list[int], looked_at: int) -> set[int]:
        """Those that may yet turn out to be the last healthy one, since a finding is dated back to its onset."""
        judge, probe = self._config.judge, self._config.probe
        # A state must last for some steps, and for two records of a column that is measured now and then.
        healthy_until = list(range(looked_at - judge.patience, looked_at))
        for column, spacing in (("grad_norm", probe.every), ("token_similarity", probe.detail_every)):
            records = run.grid(column, after=max(0, looked_at - 2 * max(spacing, probe.every)))[0]
            latest = records[records <= looked_at][-2:].tolist()
            healthy_until += [*latest, *(step - 1 for step in latest[-1:])]
        # A gradient's spike counts once the loss has followed, and the steps since the last look are open too.
        part = math.ceil((judge.spike_window + self._between_looks) / _PARTS)
        recent = steps[max(0, bisect_right(steps, looked_at - judge.spike_window) - 1) :]
        return _last_through(steps, healthy_until) | {
            *{step // part: step for step in reversed(recent)}.values()
        }


def _last_through(steps: list[int], limits: list[int]) -> set[int]:
    return {steps[bisect_right(steps, limit) - 1] for limit in limits if limit >= steps[0]}


def _before_trouble(run: Run, steps: list[int], ended: bool) -> set[int]:
    """The last checkpoint before the first finding. One that was there from the start has none, so the next counts."""
    found = [symptom for symptom in symptoms(Record(run)) if symptom.step > steps[0]]
    # If it is measured only now and then, it may have set in before the step at which it showed.
    healthy_until = [found[0].step - 1, found[0].earliest - 1] if found else []
    evaluated, losses = run.series("val_loss")
    if not ended and np.isfinite(losses).any():
        # Overfitting shows long after the best evaluation, from which it dates.
        healthy_until.append(int(evaluated[np.nanargmin(losses)]))
    return _last_through(steps, healthy_until)


def _proven(run: Run, steps: list[int]) -> set[int]:
    """Finite weights can be ruined too. So the newest that have since scored a sound loss always stay."""
    level = Record(run, after=steps[-1] - 1).blow_up_level()
    for step in reversed(steps):
        # A step's training loss is that of the weights from the step before.
        for column, at in (("val_loss", step), ("loss", step + 1)):
            measured, losses = run.series(column, after=at - 1)
            if len(measured) and measured[0] == at and losses[0] <= level:
                return {step}
    return set()
