"""What the terminal shows of a sweep."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.text import Text

from normlab.comparisons.factors import label
from normlab.comparisons.groups import RECOVERED, shown_ending
from normlab.config import Config
from normlab.judge.formatting import count, printable
from normlab.loggers.console import OUTCOME_STYLES
from normlab.progress import Bar, Progress, plain_console
from normlab.runs import Run
from normlab.sweeps.jobs import Job
from normlab.sweeps.slots import step_cost
from normlab.trainer.plan import rank

_LONGEST_SILENCE_S = 30
_REDRAW_S = 0.2
_MOST_BARS = 12


def leader_console() -> Console:
    """Under torchrun only the first rank speaks."""
    console = plain_console()
    console.quiet = rank() > 0
    return console


class SweepProgress:
    def __init__(self, keys: Sequence[str] = (), said: Sequence[str] = (), growing: bool = False) -> None:
        """`keys` label a run. A `growing` sweep adds runs as it goes, so its time left is a lower bound."""
        self.console = leader_console()
        self._keys, self._growing = keys, growing
        self._said = set(said)
        self._open: dict[Job, None] = {}
        self._running: dict[Job, None] = {}
        self._over, self._work_done = 0, 0.0
        self._ticked = time.monotonic()
        self._display = Progress(self.console, _LONGEST_SILENCE_S)

    def note(self, text: str) -> None:
        """Many runs have the same to say, and it is said once."""
        if text not in self._said:
            self._said.add(text)
            self._display.print(text)

    def planning(self, configs: Sequence[Config]) -> Iterator[Config]:
        with closing(Progress(self.console, every_s=2)) as display:
            yield from display.over(configs, len(configs), "Looking for each run's folder")

    def add(self, job: Job) -> None:
        self._open[job] = None

    def begin(self, jobs: list[Job]) -> None:
        if reused := sum(job.reused for job in jobs):
            share = count(reused, "run") if self._growing else f"{reused} of {len(jobs)}"
            self._display.print(f"Already finished: {share}. Add fresh=true to train them again.")

    def use(self, how: str) -> None:
        self.note(f"Training {'' if self._growing else count(len(self._open), 'run') + ', '}{how}.")

    def receive(self, job: Job, message: object) -> None:
        match message:
            case Path():
                job.path = message
            case int():
                self.advance(job, message)
            case str():
                self.note(message)

    def advance(self, job: Job, step: int) -> None:
        if job in self._running:
            self._work_done += max(0, step - job.step) * step_cost(job.config)
        self._running[job] = None
        job.step = step

    def over(self, job: Job, run: Run | None) -> None:
        self._open.pop(job, None)
        self._running.pop(job, None)
        self._over += 1
        word, detail = "skipped" if job.refused else "failed" if job.error else "interrupted", ""
        if run and not job.refused:
            word = run.summary["status"] if job.error else shown_ending(run)
            word = "failed" if job.error and word not in ("crashed", "interrupted") else word
            if not job.error and run.summary.get("val_loss") is not None:
                detail = f"  loss {run.summary['val_loss']:.3f}"
        # A setting that every run refuses leaves no folder, and is reported once, at the end.
        if job.error and job.path.exists():
            detail = f"  {printable(job.error.splitlines()[0])}"
        style = (OUTCOME_STYLES | {RECOVERED: "bold yellow"}).get(word, "bold red" if job.error else "bold")
        left = "" if self.console.is_terminal or self._growing else self._time_left()
        total = self._over + len(self._open)
        position = f"[{self._over}] " if self._growing else f"[{self._over:>{len(str(total))}}/{total}] "
        self._display.print(
            Text.assemble(position, self._label(job), ": ", (word, style), detail, (left, "dim"))
        )

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._ticked < _REDRAW_S:
            return
        self._ticked = now
        waiting = len(self._open) - len(self._running)
        status = f"{self._over} done, {len(self._running)} running, {waiting} waiting{self._time_left()}"
        whole = self._over, self._over + len(self._open), status
        self._display.show(whole, map(self._bar, islice(self._running, _MOST_BARS)))

    def end(self) -> None:
        self._display.close()

    def _label(self, job: Job) -> str:
        return printable(label(job.config.flat(), self._keys) or job.path.name)

    def _bar(self, job: Job) -> Bar:
        steps = job.config.steps
        return job.step, steps, f"{job.step:>{len(str(steps))}}/{steps} {self._label(job)}"

    def _time_left(self) -> str:
        left = self._display.time_left(self._work_done, sum(job.work_left for job in self._open))
        return f"  ({'at least' if self._growing else 'about'} {left} left)" if left else ""
