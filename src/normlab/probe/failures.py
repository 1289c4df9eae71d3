"""A diagnostic that raises is left out of the record, and the run goes on."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


def describe(error: Exception) -> str:
    """With the last line outside PyTorch and normlab, which is in the user's method."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    own = (f for f in frames if not any(Path(f.filename).is_relative_to(folder) for folder in _LIBRARIES))
    place = next(
        (f" at {f.filename}:{f.lineno}" for f in own if not f.filename.endswith("contextlib.py")), ""
    )
    return f"{type(error).__name__}{place}: {error}"


class Failures:
    """Tells `notify` of each diagnostic's first failure. Without one to tell, the error is raised."""

    def __init__(self, notify: Callable[[str], None] | None = None) -> None:
        self._notify = notify
        self._failed: set[str] = set()

    @contextmanager
    def __call__(self, diagnostic: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._notify is None:
                raise
            if diagnostic not in self._failed:
                self._failed.add(diagnostic)
                self._notify(
                    f"The run goes on without {diagnostic} wherever measuring fails ({describe(error)})."
                )
