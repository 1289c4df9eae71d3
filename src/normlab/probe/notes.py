"""What a record leaves out and why, and the guard that keeps a failed measurement from ending a run."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


def describe(error: Exception) -> str:
    """With the last line outside PyTorch and normlab, which is in the user's code."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    own = (f for f in frames if not any(Path(f.filename).is_relative_to(folder) for folder in _LIBRARIES))
    place = next(
        (f" at {f.filename}:{f.lineno}" for f in own if not f.filename.endswith("contextlib.py")), ""
    )
    return f"{type(error).__name__}{place}: {error}"


class Notes:
    """`notify` is told of the notes that should not wait until someone reads the record."""

    def __init__(self, notify: Callable[[str], None] = lambda text: None) -> None:
        self._notify = notify
        self.texts: dict[str, None] = {}
        self.failed: set[str] = set()
        """The consequences, as given to `guard`, that have come about."""

    def add(self, text: str, warn: bool = False) -> None:
        if text not in self.texts:
            self.texts[text] = None
            if warn:
                self._notify(text)

    def fail(self, consequence: str, cause: str) -> None:
        if consequence not in self.failed:
            self.failed.add(consequence)
            first_line = cause.splitlines()[0]
            self.add(f"{consequence}, because measuring failed ({first_line}). Training goes on.", warn=True)

    @contextmanager
    def guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(consequence, describe(error))


def lacking(columns: str) -> str:
    """The usual consequence of a failure."""
    return f"The record lacks {columns} at some or all steps"
