"""Run a task for each of many configurations, side by side in worker processes on this machine."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from normlab.config import Config
from normlab.config.overrides import spell
from normlab.errors import NormlabError
from normlab.judge.formatting import count
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.jobs import Job, Swept
from normlab.sweeps.slots import Slot, slots, step_cost
from normlab.sweeps.worker import Done, Worker, find_hardware, train
from normlab.trainer.limits import memory_needed, usable_memory
from normlab.trainer.stop import StopRequest, listening

T = TypeVar("T")
Notify = Callable[[str], None]

_TICK_S = 0.25


@dataclass(frozen=True)
class Died:
    """In place of the last message of a worker that ended without one."""

    exit_code: int


def map_configs(
    task: Callable[[Config, int, Notify], T],
    configs: Sequence[Config],
    notify: Notify,
    memory: Callable[[Config], float] = memory_needed,
    free: list[Slot] | None = None,
) -> Generator[tuple[int, T], None, None]:
    """Call `task(config, threads, notify)` in a process of its own for each configuration.

    Yields each index with its result as they come, and raises a task's NormlabError. The task and its
    result must be picklable. `memory` estimates a task's bytes. Closing the generator ends the workers.
    """
    free = free or slots(configs[0], find_hardware(configs[0]))
    # A long one that began last would leave the other cores idle.
    waiting = sorted(range(len(configs)), key=lambda index: -step_cost(configs[index]))
    call = partial(_call, task)
    with closing(schedule(call, waiting, configs.__getitem__, free, memory, StopRequest())) as ticks:
        for index, message in chain.from_iterable(ticks):
            if isinstance(message, str):
                notify(message)
            elif isinstance(message, Died):
                killed = message.exit_code < 0
                cause = "It may have run out of memory: try jobs=1." if killed else "Its traceback is above."
                design = "model" if configs[index].is_foreign else "placement"
                which = f"{spell(design, configs[index].flat()[design])} depth={configs[index].depth}"
                raise NormlabError(f"The worker for {which} died. {cause}")
            elif message.error is not None:
                raise message.result
            else:
                yield index, message.result


def _call(
    task: Callable[..., Any], connection: Connection, _: StopRequest, config: Config, slot: Slot
) -> None:
    try:
        connection.send(Done(result=task(config, slot.threads, connection.send)))
    except NormlabError as error:
        connection.send(Done(str(error), result=error))


def schedule(
    task: Callable[..., None],
    waiting: list[T],
    config_of: Callable[[T], Config],
    free: list[Slot],
    memory: Callable[[Config], float],
    stop: StopRequest,
) -> Generator[list[tuple[T, Any]], None, None]:
    """Start workers while slots and memory allow, and yield their messages several times a second.

    A worker's last message is Done or Died. The caller may add to `waiting` meanwhile.
    """
    busy: dict[Any, tuple[T, Slot, Worker]] = {}
    available = usable_memory()

    def next_fits() -> bool:
        needed = sum(memory(config_of(item)) for item in (waiting[0], *(item for item, *_ in busy.values())))
        return not busy or free[0].gpu is not None or needed <= available

    try:
        while busy or (waiting and not stop.signal):
            while waiting and free and not stop.signal and next_fits():
                item, slot = waiting.pop(0), free.pop(0)
                worker = Worker(task, config_of(item), slot)
                busy[worker.connection] = item, slot, worker
            for *_, worker in busy.values() if stop.signal else ():
                worker.ask_to_stop()
            messages: list[tuple[T, Any]] = []
            for connection in wait(list(busy), _TICK_S):
                item, slot, worker = busy[connection]
                message = worker.receive()
                if message is None or isinstance(message, Done):
                    del busy[connection]
                    free.append(slot)
                    died = Died(worker.close())
                messages.append((item, died if message is None else message))
            yield messages
    finally:
        for *_, worker in busy.values():
            worker.close(patience=0)


def train_jobs(queue: JobQueue) -> Swept:
    """Ctrl-C and SIGTERM have the running jobs save and stop; a second Ctrl-C does not wait."""
    if not queue.waiting:
        return queue.result()
    stop, progress = StopRequest(), queue.progress
    with listening(stop):
        free = slots(queue.waiting[0].config, find_hardware(queue.waiting[0].config))
        gpus = {slot.gpu for slot in free} - {None}
        where = f"on {count(len(gpus), 'GPU')}" if gpus else f"with {count(free[0].threads, 'thread')} each"
        progress.use(f"up to {len(free)} at once {where}")
        with closing(schedule(train, queue.waiting, lambda job: job.config, free, _memory, stop)) as ticks:
            for messages in ticks:
                if stop.signal:
                    progress.note("Saving the runs in progress. A second Ctrl-C does not wait for that.")
                for job, message in messages:
                    _receive(queue, job, message, stopping=bool(stop.signal))
                progress.tick()
    return queue.result(stop.signal)


def _memory(config: Config) -> float:
    """A user who names the number of jobs gets that many, whatever the estimate."""
    return memory_needed(config) if config.jobs == "auto" else 0


def _receive(queue: JobQueue, job: Job, message: object, stopping: bool) -> None:
    if isinstance(message, Done):
        job.error, job.refused = message.error, message.refused
    elif not isinstance(message, Died):
        return queue.progress.receive(job, message)
    elif not stopping:
        job.record_death(message.exit_code)
    queue.over(job, stopping)
