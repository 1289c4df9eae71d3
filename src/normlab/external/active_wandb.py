"""Mirror a record into the W&B run that the user has open, without disturbing what they log themselves."""

from typing import Any

from normlab.loggers.scalars import ScalarReader
from normlab.runs import Run
from normlab.runs.summary import Summary

_PREFIX = "normlab/"


class ActiveWandbRun:
    """W&B drops `log(step=n)` once its own counter has passed n, and each committed row moves that counter.

    So a row is left open for the user's next `log` to commit. If none comes, it is committed here a step
    later, so that the counter stays behind any numbering that advances with the optimiser's steps.
    """

    def __init__(self, active: Any, run: Run, after: int) -> None:
        self._wandb = active
        # The reader thins a long run in windows of steps. Here each step is sent as soon as it is complete.
        run.config["steps"] = 1
        self._scalars = ScalarReader(run, after)
        self._open_row: int | None = None
        active.define_metric(f"{_PREFIX}*", step_metric=f"{_PREFIX}step")

    def sync(self, everything: bool = False) -> None:
        for step, values in self._scalars.take(everything):
            counter = self._wandb.step
            if counter == self._open_row:
                self._wandb.log({})
                counter += 1
            self._wandb.log({_PREFIX + tag: x for tag, x in {"step": step, **values}.items()}, commit=False)
            self._open_row = counter

    def close(self, summary: Summary) -> None:
        """The W&B run stays open."""
        self.sync(everything=True)
        words = {key: summary.get(key) for key in ("status", "outcome", "reason")}
        words["findings"] = ", ".join(found["kind"] for found in summary["findings"]) or "none"
        self._wandb.summary.update({_PREFIX + key: value for key, value in words.items()})
