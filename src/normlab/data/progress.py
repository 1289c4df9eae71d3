"""Progress of the slow stages, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PLAIN_EVERY_SECONDS = 10


@contextmanager
def progress(stage: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount of bytes done. A pipe gets a plain line now and then."""
    if not sys.stderr.isatty():
        yield _plain_lines(stage, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(stage, total=total)
        yield lambda amount: bar.advance(task, amount)


def _plain_lines(stage: str, total: int | None) -> Callable[[int], None]:
    done, shown = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if time.monotonic() - shown >= _PLAIN_EVERY_SECONDS:
            shown = time.monotonic()
            of_total = f" of {total / 1e6:,.0f}" if total else ""
            print(f"{stage}: {done / 1e6:,.0f}{of_total} MB", file=sys.stderr, flush=True)

    return advance
