"""Ctrl-C and SIGTERM ask the run to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


@dataclass
class StopRequest:
    signal: int | None = None


@contextmanager
def listening(request: StopRequest) -> Iterator[None]:
    def note(number: int, frame: FrameType | None) -> None:
        if number == request.signal == signal.SIGINT:
            # A second Ctrl-C does not wait for the step.
            raise KeyboardInterrupt
        request.signal = number

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
