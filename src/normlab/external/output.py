"""Where the record of a user's own loop goes: its run folder, and from there TensorBoard and W&B."""

import re
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from normlab.errors import ConfigError, RunError
from normlab.external.active_wandb import ActiveWandbRun
from normlab.loggers import Mirrors
from normlab.probe.sink import Sink
from normlab.runs import Run, RunWriter
from normlab.runs.summary import Status, Summary

_FLUSH_EVERY = 10
_FLUSH_AFTER_S = 5.0
_LOGGERS = {"none": [], "tensorboard": ["tensorboard"], "wandb": ["wandb"], "all": ["tensorboard", "wandb"]}
_CLIPPED = (
    "The gradient norm has the same largest value at many steps, so it was probably measured after clipping, "
    "which makes every column of weight gradients wrong. Call probe.step before clipping."
)
_NO_WANDB = "Nothing more is sent to W&B"


@dataclass(frozen=True)
class Resume:
    """What a framework's checkpoint remembers of the record."""

    step: int
    folder: str | None


def checked_logger(logger: Any) -> str | None:
    if logger is not None and (not isinstance(logger, str) or logger not in _LOGGERS):
        raise ConfigError(f"logger={logger!r}: choose one of {', '.join(_LOGGERS)}.")
    return logger


def warn(text: str) -> None:
    warnings.warn(f"normlab: {text}", stacklevel=3)


class Output:
    """Gives `sink` its folder, and says when it is flushed. `facts` then gives the summary's latest entries."""

    def __init__(
        self,
        out: Path,
        config: dict[str, Any],
        sink: Sink,
        resume: Resume | None,
        facts: Callable[[], Summary],
    ) -> None:
        self._facts = facts
        self._sink, self._notes, self._first = sink, sink.notes, resume.step if resume else 0
        earlier = _earlier_run(resume, config["depth"])
        slug = re.sub(r"[^\w.]+", "_", config["name"], flags=re.ASCII).strip("_.")[:40] or "probe"
        path = out / f"{slug}-d{config['depth']}-{uuid.uuid4().hex[:8]}"
        goes_on = (
            earlier and earlier.summary["status"] != "running" and earlier.config["name"] == config["name"]
        )
        if earlier and goes_on and earlier.path.parent.resolve() == out.resolve():
            path = out / earlier.path.name
        self.writer = sink.writer = RunWriter(path).__enter__()
        if earlier and earlier.path.name != path.name:
            self.writer.inherit_history(earlier)
        elif earlier and earlier.last_step > self._first:
            # The steps after the checkpoint may hold the very failure that the user went back from.
            self.writer.inherit_history(aside := Run(self.writer.set_aside()))
            sink.notes.add(
                f"The run was resumed after step {self._first}. The record before that is in {aside.path}."
            )
        elif self._first and not earlier:
            sink.notes.add(f"The run was resumed after step {self._first}, and no earlier record was found.")
        self.writer.begin(config, self._first, source="probe", notes=list(sink.notes.texts))
        self._loggers = _LOGGERS[config.get("logger", "none")]
        self._mirrors: Mirrors | None = None
        self._wandb: ActiveWandbRun | None = None
        self._started = self._flushed = time.perf_counter()

    def end_step(self, step: int) -> None:
        if self._mirrors is None:
            self._open_mirrors()
        if self._wandb or step % _FLUSH_EVERY == 0 or time.perf_counter() - self._flushed > _FLUSH_AFTER_S:
            self.flush()

    def flush(self) -> None:
        with self._notes.guard("The summary may lack the floor and the names of modules"):
            facts = self._facts()
            if any(self.writer.summary.get(key) != value for key, value in facts.items()):
                self.writer.update(**facts)
        self._sink.flush()
        if self._mirrors:
            self._mirrors.sync()
        if self._wandb and _NO_WANDB not in self._notes.failed:
            with self._notes.guard(_NO_WANDB):
                self._wandb.sync()
        self._flushed = time.perf_counter()

    def close(self, status: Status, traceback: str | None) -> None:
        try:
            with self._notes.guard("The last steps are missing"):
                self.flush()
            if _looks_clipped(Run(self.writer.path)):
                self._notes.add(_CLIPPED, warn=True)
            self._sink.conclude(status=status, seconds=round(time.perf_counter() - self._started, 1))
        finally:
            try:
                if traceback is not None:
                    self.writer.crash(traceback)
                if self._mirrors:
                    self._mirrors.close()
                if self._wandb:
                    with self._notes.guard(_NO_WANDB):
                        self._wandb.close(self.writer.summary)
            finally:
                self.writer.__exit__(None, None, None)

    def _open_mirrors(self) -> None:
        """At the first step, by which a framework has started its own W&B run."""
        loggers = self._loggers
        if "wandb" in loggers and (active := getattr(sys.modules.get("wandb"), "run", None)) is not None:
            loggers = [name for name in loggers if name != "wandb"]
            with self._notes.guard(_NO_WANDB):
                self._wandb = ActiveWandbRun(active, Run(self.writer.path), self._first)
        self._mirrors = Mirrors(self.writer.path, loggers, lambda text: self._notes.add(text, warn=True))


def _looks_clipped(run: Run) -> bool:
    norms, losses = run.series("grad_norm")[1], run.series("loss")[1]
    largest = norms[np.isfinite(norms)].max(initial=0)
    if not largest:
        return False
    # Equal norms are no sign where the losses are equal too, or where hardly anything changes.
    at_the_limit = losses[np.isclose(norms, largest, rtol=2e-5, atol=0)]
    return len(at_the_limit) >= max(3, len(norms) // 10) and bool(
        np.ptp(at_the_limit) > 1e-3 * abs(losses[0])
    )


def _earlier_run(resume: Resume | None, depth: int) -> Run | None:
    try:
        run = Run(resume.folder) if resume and resume.folder else None
    except RunError:
        return None
    return run if run and run.summary.get("source") == "probe" and run.config.get("depth") == depth else None
