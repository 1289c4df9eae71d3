"""Progress of slow work: bars on a terminal, and a plain line now and then in a pipe."""

import time
from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_BAR_WIDTH = 20


class Progress:
    def __init__(self, console: Console, every_s: float) -> None:
        """A pipe gets a line after `every_s` seconds without one."""
        self._console, self._every_s, self._printed = console, every_s, time.monotonic()
        self._live = Live(console=console, transient=True, refresh_per_second=2)

    def print(self, text: str | Text) -> None:
        self._console.print(text)
        self._printed = time.monotonic()

    def show(self, status: str, bars: Iterable[tuple[int, int | None, str]], now: bool = False) -> None:
        """Each bar is the amount done, the total and a label. A pipe gets only the status."""
        if self._console.is_terminal:
            table = Table.grid(padding=(0, 1))
            for done, total, label in bars:
                table.add_row(ProgressBar(total, done, _BAR_WIDTH), Text(label))
            self._live.update(Group(table, Text(status)))
            self._live.start(refresh=True)
        elif now or time.monotonic() - self._printed > self._every_s:
            self.print(status)

    def close(self) -> None:
        self._live.stop()
