"""One run in a worker, for a caller whose threads, generators and modules must stay as they are."""

import traceback
from contextlib import closing, suppress
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

from normlab.config import Config
from normlab.errors import NormlabError, RunError
from normlab.loggers.console import Listener
from normlab.runs import Run
from normlab.sweeps.jobs import Job
from normlab.sweeps.pool import Died, schedule
from normlab.sweeps.slots import slots
from normlab.sweeps.worker import Done, end_services, find_hardware
from normlab.trainer.launch import Launched, launch
from normlab.trainer.plan import make_plan
from normlab.trainer.stop import StopRequest, listening


def launch_in_worker(config: Config, listener: Listener, stop: StopRequest) -> Launched:
    """As `launch`, but a crash is raised as a RunError that holds its traceback."""
    said: set[str] = set()

    def note(text: str) -> None:
        if text not in said:
            said.add(text)
            listener.note(text)

    job = Job.of(make_plan(config, note), note)
    if job.reused:
        return Launched(job.path, trained=False)
    last = None
    with listening(stop):
        free = slots(config.model_copy(update={"jobs": 1}), find_hardware(config))
        try:
            with closing(schedule(_launch, [job], lambda _: config, free, lambda _: 0, stop)) as ticks:
                for _, last in chain.from_iterable(ticks):
                    match last:
                        case str():
                            note(last)
                        case (path, after):
                            job.path = path
                            listener.start(Run(path), after)
                        case (step, loss, speed):
                            listener.progress(step, loss, speed)
        finally:
            listener.end()
    if isinstance(last, Done):
        if last.error is not None:
            raise last.result
        launched: Launched = last.result
        return launched
    if isinstance(last, Died) and not stop.signal:
        job.record_death(last.exit_code)
        if not job.error:
            return Launched(job.path, trained=True)
        raise RunError(job.error)
    raise KeyboardInterrupt


class _Relay(Listener):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def note(self, text: str) -> None:
        self.send(text)

    def start(self, run: Run, after: int) -> None:
        self.send((run.path, after))

    def progress(self, step: int, loss: float, tokens_per_s: float) -> None:
        self.send((step, loss, tokens_per_s))

    def send(self, message: Any) -> None:
        # Once the caller has gone this process is about to end too, which is no crash of the run.
        with suppress(OSError):
            self._connection.send(message)


def _launch(connection: Connection, stop: StopRequest, config: Config, *_: object) -> None:
    relay = _Relay(connection)
    try:
        relay.send(Done(result=launch(config, relay, stop)))
    except NormlabError as error:
        relay.send(Done(str(error), result=error))
    except Exception as error:
        report = f"The run crashed: {Done.of(error).error}\n\n{traceback.format_exc()}"
        relay.send(Done(report, result=RunError(report)))
    end_services()
