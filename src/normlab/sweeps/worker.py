"""One run in a process of its own, so that nothing leaks between runs and a kill costs only one."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from normlab.config import Config
from normlab.data.files import DIGESTS
from normlab.errors import NormlabError, Refused
from normlab.loggers.console import Listener
from normlab.runs import Run
from normlab.runs.given import KNOWN
from normlab.sweeps.processes import process_context, start_apart
from normlab.sweeps.slots import Hardware, Slot, usable_cores, visible_gpus
from normlab.trainer.launch import launch_plan
from normlab.trainer.plan import make_plan
from normlab.trainer.stop import StopRequest, listening

_EXIT_PATIENCE_S = 30


@dataclass(frozen=True)
class Done:
    """A worker's last message."""

    error: str | None = None
    refused: bool = False
    result: Any = None

    @classmethod
    def of(cls, error: BaseException) -> "Done":
        if isinstance(error, NormlabError):
            return cls(str(error), isinstance(error, Refused))
        return cls(traceback.format_exception_only(error)[0].strip())


Message = Path | int | str | Done | Hardware
"""The run's folder, the step that it has reached, a note, or the result."""


class Worker:
    def __init__(self, task: Callable[..., None], config: Config, slot: Slot) -> None:
        """Calls `task(connection, stop, config, slot)` in a new process, which sees only the slot's GPU."""
        context = process_context(on_gpu=slot.gpu is not None)
        environment = dict(os.environ) | ({} if slot.gpu is None else {"CUDA_VISIBLE_DEVICES": slot.gpu})
        self.connection, theirs = context.Pipe()
        # A branch may have to replay its parent's steps, with its parent's methods.
        known = KNOWN if config.resume else {}
        self._process = context.Process(
            target=_serve, args=(theirs, environment, DIGESTS, known, task, config, slot)
        )
        self._asked_to_stop = False
        with theirs:
            start_apart(self._process)

    def receive(self) -> Message | None:
        """None once the process has gone."""
        try:
            message: Message = self.connection.recv()
        except (EOFError, OSError):
            return None
        return message

    def ask_to_stop(self) -> None:
        if not self._asked_to_stop:
            self._asked_to_stop = True
            with contextlib.suppress(OSError):
                self.connection.send(signal.SIGTERM)

    def close(self, patience: float = _EXIT_PATIENCE_S) -> int:
        """The exit code, which is minus the signal's number for a process that was killed."""
        self._process.join(patience)
        self._process.kill()
        self._process.join()
        self.connection.close()
        code: int = self._process.exitcode
        self._process.close()
        return code


def _serve(
    connection: Connection,
    environment: dict[str, str],
    digests: Any,
    known: Any,
    task: Callable[..., None],
    *arguments: Any,
) -> None:
    DIGESTS.update(digests)
    KNOWN.update(known)
    # A forked worker has the environment of the moment at which the first one was started.
    os.environ.clear()
    os.environ.update(environment)
    faulthandler.enable()
    stop = StopRequest()
    threading.Thread(target=_watch_parent, args=(connection, stop), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError), listening(stop):
        task(connection, stop, *arguments)


def _watch_parent(connection: Connection, stop: StopRequest) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            stop.signal = connection.recv()
    # The sweep was killed. Leave at once, so that the same command finds the run unlocked.
    os._exit(1)


class ForwardingListener(Listener):
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send

    def note(self, text: str) -> None:
        self._send(text)

    def start(self, run: Run, after: int) -> None:
        for note in run.summary["notes"]:
            self._send(note)
        self._send(after)

    def progress(self, step: int, loss: float, tokens_per_s: float) -> None:
        self._send(step)


def train(connection: Connection, stop: StopRequest, config: Config, slot: Slot) -> None:
    def send(message: Message) -> None:
        # Once the sweep has gone this process is about to end too, which is no crash of the run.
        with contextlib.suppress(OSError):
            connection.send(message)

    listener = ForwardingListener(send)
    try:
        # Planned again, so that the folder's hash is that of the code which this process runs.
        plan = make_plan(config, listener.note)
        send(plan.path)
        import torch

        torch.set_num_threads(slot.threads)
        launch_plan(plan, listener, stop)
    except Exception as error:
        send(Done.of(error))
    else:
        send(Done())
    end_services()


def end_services() -> None:
    """A worker ends without the exit handlers that would stop W&B's service."""
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


def find_hardware(config: Config) -> Hardware:
    """Asked of a worker, so that the sweep's own process never imports torch or holds a GPU."""
    if config.device == "cpu":
        return Hardware(usable_cores())
    worker = Worker(_describe_hardware, config, Slot(1))
    try:
        found = worker.receive()
    finally:
        worker.close(patience=0)
    # Without torch every run will say what is wrong.
    return found if isinstance(found, Hardware) else Hardware(usable_cores())


def _describe_hardware(connection: Connection, *_: object) -> None:
    import torch

    from normlab.trainer.gpus import usable_gpus

    gpus = visible_gpus(usable_gpus())
    connection.send(Hardware(usable_cores(), gpus, torch.backends.mps.is_available()))
