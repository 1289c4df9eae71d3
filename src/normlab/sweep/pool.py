"""Run jobs side by side on this machine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

from normlab.config import Config
from normlab.sweep.jobs import Job, Swept
from normlab.sweep.progress import SweepProgress
from normlab.sweep.slots import Slot, memory_needed, slots, usable_memory
from normlab.sweep.worker import Done, Worker, find_hardware, train
from normlab.training.plan import ENDED
from normlab.training.stop import StopRequest, listening

FollowUp = Callable[[Job], Iterable[Config]]
"""Hears of each job that is over, and gives further runs to make."""

_TICK_S = 0.25


@dataclass(frozen=True)
class _Busy:
    job: Job
    slot: Slot
    worker: Worker


class Pool:
    def __init__(self, progress: SweepProgress, follow_up: FollowUp = lambda job: ()) -> None:
        self._progress, self._follow_up = progress, follow_up
        self._jobs: dict[Path, Job] = {}
        self._waiting: list[Job] = []
        self._busy: list[_Busy] = []
        self._free: list[Slot] = []
        self._stop = StopRequest()

    def run(self, configs: Iterable[Config]) -> Swept:
        """Ctrl-C and SIGTERM have the running jobs save and stop; a second Ctrl-C does not wait."""
        self._add(configs)
        self._progress.begin(list(self._jobs.values()))
        try:
            if self._waiting:
                with listening(self._stop):
                    self._work()
        finally:
            for busy in self._busy:
                busy.worker.close(patience=0)
            self._progress.end()
        return Swept(list(self._jobs.values()), self._stop.signal)

    def _add(self, configs: Iterable[Config]) -> None:
        for config in configs:
            job = Job.of(config, self._progress.note)
            # Two copies of one text, say, give one run.
            if self._jobs.setdefault(job.path.absolute(), job) is job:
                self._progress.add(job)
                if not job.reused:
                    self._waiting.append(job)
            if job.reused:
                self._add(self._follow_up(job))
        # A long run that began last would leave the other cores idle.
        self._waiting.sort(key=lambda job: -job.work_left)

    def _work(self) -> None:
        first = self._waiting[0].config
        self._free = slots(first, find_hardware(first))
        self._progress.use(self._free)
        memory, told = usable_memory(), False
        while self._busy or (self._waiting and not self._stop.signal):
            while self._waiting and self._free and not self._stop.signal and self._next_fits(memory):
                job, slot = self._waiting.pop(0), self._free.pop(0)
                worker = Worker(train, job.config, slot, on_gpu=slot.gpu is not None)
                self._busy.append(_Busy(job, slot, worker))
            if self._stop.signal and not told:
                told = True
                self._progress.note("Saving the runs in progress. A second Ctrl-C does not wait for that.")
                for busy in self._busy:
                    busy.worker.ask_to_stop()
            ready = wait([busy.worker.connection for busy in self._busy], _TICK_S)
            for busy in [busy for busy in self._busy if busy.worker.connection in ready]:
                self._hear(busy)
            self._progress.tick()

    def _next_fits(self, memory: float) -> bool:
        config = self._waiting[0].config
        if not self._busy or config.jobs != "auto" or self._free[0].gpu is not None:
            return True
        return memory_needed(config) + sum(memory_needed(busy.job.config) for busy in self._busy) <= memory

    def _hear(self, busy: _Busy) -> None:
        job = busy.job
        match message := busy.worker.receive():
            case Path():
                job.path = message
            case int():
                self._progress.advance(job, message)
            case str():
                self._progress.note(message)
            case _:
                self._busy.remove(busy)
                self._free.append(busy.slot)
                exit_code = busy.worker.close()
                if isinstance(message, Done):
                    job.error, job.refused = message.error, message.refused
                elif not self._stop.signal:
                    job.record_death(exit_code)
                self._conclude(job)

    def _conclude(self, job: Job) -> None:
        run = job.run()
        if run and run.summary["status"] not in ENDED and not job.error and not self._stop.signal:
            job.error = f"It was asked to stop, and saved step {run.last_step}."
        self._progress.over(job, run)
        if not self._stop.signal:
            self._add(self._follow_up(job))
