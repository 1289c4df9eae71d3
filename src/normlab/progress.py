"""Progress of slow work: bars on a terminal, and a plain line now and then in a pipe."""

import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

Bar = tuple[int, int | None, str]
"""The amount done, the total if it is known, and a label."""

Item = TypeVar("Item")

_BAR_WIDTH = 20
_QUICK_S = 0.5
# The speed of so many last seconds gives the time left.
_PACE_S = 300


def plain_console(stderr: bool = False) -> Console:
    """Users' names and paths are text, not markup, and a path is never broken over lines."""
    # A notebook claims to be a terminal, but cannot move the cursor. It gets plain lines, as a pipe does.
    terminal = False if Console().is_jupyter else None
    return Console(
        stderr=stderr,
        force_terminal=terminal,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


class Progress:
    def __init__(self, console: Console, every_s: float) -> None:
        """A pipe gets a line after `every_s` seconds without one."""
        self._console, self._every_s, self._printed = console, every_s, time.monotonic()
        self._live = Live(console=console, transient=True, refresh_per_second=2)
        self._pace = rich.progress.Progress(console=console, speed_estimate_period=_PACE_S)
        self._work = self._pace.add_task("", total=None)

    def time_left(self, done: float, left: float) -> timedelta | None:
        """Both are amounts of work. None until it has advanced twice."""
        self._pace.update(self._work, completed=done)
        speed = self._pace.tasks[0].speed
        return timedelta(seconds=round(left / speed)) if speed else None

    def print(self, text: str | Text) -> None:
        self._console.print(text)
        self._printed = time.monotonic()

    def show(self, whole: Bar, parts: Iterable[Bar] = (), now: bool = False) -> None:
        """A pipe gets only the label of the whole."""
        if self._console.is_terminal:
            table = Table.grid(padding=(0, 1))
            for done, total, label in (*parts, whole):
                table.add_row(ProgressBar(total, done, _BAR_WIDTH), Text(label))
            self._live.update(table)
            self._live.start(refresh=True)
        elif now or time.monotonic() - self._printed > self._every_s:
            self.print(whole[2])

    def close(self) -> None:
        self._live.stop()

    def over(self, items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
        """Shows how many are done, unless they are done in a moment."""
        shown = time.monotonic()
        for done, item in enumerate(items):
            if time.monotonic() - shown > _QUICK_S:
                self.show((done, total, f"{label}: {done:,} of {total:,}"))
                shown = time.monotonic()
            yield item
