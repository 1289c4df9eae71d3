"""Steps, with their records, evaluations and checkpoints, until the run ends."""

import statistics
import time
from dataclasses import dataclass
from typing import Literal

from normlab.data import Batches
from normlab.judge import has_blown_up, is_dead
from normlab.loggers import Mirrors
from normlab.loggers.console import Listener
from normlab.optim.schedules import learning_rate
from normlab.probe.sink import is_broken
from normlab.runs import Run, RunWriter
from normlab.runs.watch import LoadWatch
from normlab.trainer import checkpoints
from normlab.trainer.evaluate import Evaluator
from normlab.trainer.pruning import Pruner
from normlab.trainer.step import Stepper
from normlab.trainer.stop import StopRequest

FLUSH_EVERY = 10
# Slow steps are flushed sooner, to keep the progress bar alive and to save in time after a signal: torchrun kills
# 30 seconds later. The record is the same either way.
_FLUSH_AFTER_S = 1.0
_DEAD_CHECKS = 50


@dataclass(frozen=True)
class Ending:
    status: Literal["finished", "stopped", "interrupted"]
    tokens_per_s: float | None
    cpu_s: float


@dataclass
class Loop:
    """`writer` and `mirrors` are None on every rank but the first."""

    stepper: Stepper
    batches: Batches
    evaluator: Evaluator
    writer: RunWriter | None
    mirrors: Mirrors | None
    listener: Listener
    stop: StopRequest

    def __post_init__(self) -> None:
        self._pruner = Pruner(self.stepper.config)

    def run(self, after: int) -> Ending:
        config, world = self.stepper.config, self.stepper.world
        recorder, speeds = self.stepper.recorder, []
        tokens, since = 0, time.perf_counter()
        ending, flushed_at, agreed, cpu_before = None, after, 1, time.process_time()
        self._record_loaded()
        for step in range(after + 1, config.steps + 1):
            batch = self.batches.train(step)
            measured = self.stepper(step, batch)
            recorder.add(step, measured, floor=self.batches.floor(batch), lr=learning_rate(config, step))
            tokens += batch.tokens

            last = step == config.steps
            evaluating = last or step % config.eval.every == 0
            saving = last or (config.checkpoint.every > 0 and step % config.checkpoint.every == 0)
            if world.size == 1:
                hurried = bool(self.stop.signal) or time.perf_counter() - since > _FLUSH_AFTER_S
            else:
                # Ranks must flush together, so none may follow its own clock or signals.
                hurried = step - flushed_at >= agreed
            if not (evaluating or saving or hurried or step % FLUSH_EVERY == 0):
                continue

            rows = recorder.sink.flush()
            if self.stepper.exact.at_transfer() and self.writer is not None:
                self.writer.update(attention_checked=False)
            seconds = time.perf_counter() - since
            speeds.append(tokens / seconds)
            agreed = world.from_leader(int(_FLUSH_AFTER_S / seconds * (step - flushed_at)))
            self.listener.progress(
                max(rows), sum(row["loss"] for row in rows.values()) / len(rows), speeds[-1]
            )
            ending = "finished" if is_broken(rows[max(rows)]) else self._attend(step, evaluating, saving)
            self._record_loaded()
            if ending:
                break
            tokens, since, flushed_at = 0, time.perf_counter(), step
        if self.writer is not None and ending != "interrupted":
            run = Run(self.writer.path)
            self._pruner.prune(run, run.last_step, ended=True)
        speed = statistics.median(speeds) if speeds else None
        return Ending(ending or "finished", speed, time.process_time() - cpu_before)

    def _attend(self, step: int, evaluating: bool, saving: bool) -> Literal["stopped", "interrupted"] | None:
        """All that follows a flush. Says why the run ends early, if it does."""
        last = step == self.stepper.config.steps
        if not last and self._is_dead(step):
            self.evaluator.record(step, last=True)
            return "stopped"
        if evaluating:
            self.evaluator.record(step, last)
        interrupted = not last and self.stepper.world.any(self.stop.signal is not None)
        if saving or interrupted:
            self._save(step)
        if self.mirrors is not None and step % FLUSH_EVERY == 0:
            self.mirrors.sync()
        return "interrupted" if interrupted else None

    def _record_loaded(self) -> None:
        """A method may load a file at any step, and no checkpoint may be ahead of that record."""
        if LoadWatch.active and self.writer is not None:
            LoadWatch.active.record(self.writer)

    def _is_dead(self, step: int) -> bool:
        config = self.stepper.config
        every = FLUSH_EVERY * max(1, config.steps // (_DEAD_CHECKS * FLUSH_EVERY))
        if not config.stop_dead or step % every:
            return False
        return self.stepper.world.any(self.writer is not None and is_dead(Run(self.writer.path)))

    def _save(self, step: int) -> None:
        writer, world = self.writer, self.stepper.world
        state = checkpoints.snapshot(self.stepper, step)
        # A poisoned state would push the good ones out.
        if world.any(not checkpoints.is_finite(state) or bool(writer and has_blown_up(Run(writer.path)))):
            return
        path = checkpoints.path_of(writer.path, step) if writer else None
        state = self.stepper.weights.save_shards(path, state)
        if writer is not None:
            self._record_loaded()
            state["history"] = writer.sync()
            checkpoints.save(writer.path, state)
            self._pruner.prune(Run(writer.path), step, ended=False)
