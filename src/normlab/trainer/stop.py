"""Ctrl-C and SIGTERM ask the run to save and stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

# Wrappers such as `timeout` deliver one Ctrl-C twice.
_SAME_PRESS_S = 0.25


@dataclass
class StopRequest:
    signal: int | None = None
    since: float = 0.0


@contextmanager
def listening(request: StopRequest) -> Iterator[None]:
    def note(number: int, frame: FrameType | None) -> None:
        if request.signal is None:
            request.signal, request.since = number, time.monotonic()
        elif number == request.signal == signal.SIGINT and time.monotonic() - request.since > _SAME_PRESS_S:
            # A second Ctrl-C does not wait for the step.
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
