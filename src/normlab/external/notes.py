"""What a record leaves out and why, and the guard that keeps the probe's own faults out of the user's loop."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class Notes:
    def __init__(self) -> None:
        self.texts: dict[str, None] = {}
        self.failed: set[str] = set()
        """The consequences, as given to `guard`, that have come about."""

    def add(self, text: str, warn: bool = False) -> None:
        if text not in self.texts:
            self.texts[text] = None
            if warn:
                warnings.warn(f"normlab: {text}", stacklevel=2)

    @contextmanager
    def guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if consequence not in self.failed:
                self.failed.add(consequence)
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                self.add(
                    f"{consequence}, because the probe failed ({cause}). Training is not affected.", True
                )
