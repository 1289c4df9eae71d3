"""Run jobs side by side on this machine."""

from dataclasses import dataclass
from multiprocessing.connection import wait

from normlab.judge.formatting import count
from normlab.sweep.job_queue import JobQueue
from normlab.sweep.jobs import Job, Swept
from normlab.sweep.slots import Slot, memory_needed, slots, usable_memory
from normlab.sweep.worker import Done, Worker, find_hardware, train
from normlab.train.stop import StopRequest, listening

_TICK_S = 0.25


@dataclass(frozen=True)
class _Busy:
    job: Job
    slot: Slot
    worker: Worker


class Pool:
    def __init__(self, queue: JobQueue) -> None:
        self._queue, self._progress = queue, queue.progress
        self._busy: list[_Busy] = []
        self._free: list[Slot] = []
        self._stop = StopRequest()

    def run(self) -> Swept:
        """Ctrl-C and SIGTERM have the running jobs save and stop; a second Ctrl-C does not wait."""
        try:
            if self._queue.waiting:
                with listening(self._stop):
                    self._work()
        finally:
            for busy in self._busy:
                busy.worker.close(patience=0)
        return self._queue.result(self._stop.signal)

    def _work(self) -> None:
        waiting = self._queue.waiting
        self._free = slots(waiting[0].config, find_hardware(waiting[0].config))
        gpus = {slot.gpu for slot in self._free} - {None}
        where = (
            f"on {count(len(gpus), 'GPU')}" if gpus else f"with {count(self._free[0].threads, 'thread')} each"
        )
        self._progress.use(len(self._free), f"up to {len(self._free)} at once {where}")
        memory, told = usable_memory(), False
        while self._busy or (waiting and not self._stop.signal):
            while waiting and self._free and not self._stop.signal and self._fits(waiting[0], memory):
                job, slot = waiting.pop(0), self._free.pop(0)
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

    def _fits(self, job: Job, memory: float) -> bool:
        if not self._busy or job.config.jobs != "auto" or self._free[0].gpu is not None:
            return True
        return sum(memory_needed(one.config) for one in (job, *(busy.job for busy in self._busy))) <= memory

    def _hear(self, busy: _Busy) -> None:
        job, message = busy.job, busy.worker.receive()
        if message is not None and not isinstance(message, Done):
            self._progress.hear(job, message)
            return
        self._busy.remove(busy)
        self._free.append(busy.slot)
        exit_code = busy.worker.close()
        if message is not None:
            job.error, job.refused = message.error, message.refused
        elif not self._stop.signal:
            job.record_death(exit_code)
        self._queue.over(job, stopping=bool(self._stop.signal))
