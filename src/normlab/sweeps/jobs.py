"""The runs of a sweep, and what became of each."""

import contextlib
import hashlib
import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from normlab.config import Config
from normlab.config.keys import request_of
from normlab.errors import RunError
from normlab.runs import Run, RunWriter
from normlab.runs.folder import SUMMARY
from normlab.runs.summary import Status
from normlab.sweeps.slots import step_cost
from normlab.trainer.launch import bring_up_to_date
from normlab.trainer.plan import ENDED, Plan


@dataclass(eq=False)
class Job:
    config: Config
    path: Path
    step: int = 0
    reused: bool = False
    """The run had ended before this sweep began."""
    crashed_before: bool = False
    error: str | None = None
    refused: bool = False
    """The settings have no meaning together, which only building the model showed. It is no failure."""

    @classmethod
    def of(cls, plan: Plan, notify: Callable[[str], None]) -> "Job":
        """Brings a run that has ended up to date."""
        config, job = plan.config, cls(plan.config, plan.path)
        if config.fresh or not job.path.exists():
            return job
        try:
            run = Run(job.path)
            job.crashed_before = run.summary["status"] == "crashed"
            job.step = max(run.checkpoints, default=0)
            if run.summary["status"] in ENDED:
                _ = run.tables
                job.reused = True
        except RunError as error:
            # A folder without a summary may be that of a run that was killed as it began.
            job.error = str(error) if (job.path / SUMMARY).exists() else None
        if job.reused:
            # Whoever else holds the folder is doing the same.
            with contextlib.suppress(RunError, OSError), RunWriter(job.path) as writer:
                bring_up_to_date(writer, config, notify)
        return job

    @property
    def work_left(self) -> float:
        return step_cost(self.config) * (self.config.steps - self.step)

    def run(self) -> Run | None:
        """None if there is no run that can be read whole."""
        try:
            run = Run(self.path)
            _ = run.tables
        except RunError:
            return None
        return run

    def check(self) -> None:
        """Fail a job whose run has been damaged or removed since it ended."""
        try:
            _ = Run(self.path).tables
        except RunError as error:
            self.error = self.error or str(error)

    def record_death(self, exit_code: int) -> None:
        """For a process that ended without a word. A killed run is interrupted; any other has crashed."""
        name = {number.value: number.name for number in signal.Signals}.get(-exit_code)
        if name == "SIGKILL":
            error = "The process was killed (SIGKILL). If memory ran out, lower jobs or raise accumulate."
            self.record_loss(error, "interrupted")
        else:
            self.record_loss(f"The process ended with {name or f'exit code {exit_code}'}.", "crashed")

    def record_loss(self, error: str, status: Status) -> None:
        run = self.run()
        # A process may die after its run has ended.
        if run is None or run.summary["status"] not in ENDED or self.config.fresh:
            self.error = error
        if run is None:
            return
        with contextlib.suppress(RunError, OSError), RunWriter(self.path) as writer:
            writer.summary = Run(self.path).summary
            if writer.summary["status"] == "running":
                writer.crash(error + "\n")
                writer.update(status=status)


@dataclass
class Swept:
    jobs: list[Job] = field(default_factory=list)
    signal: int | None = None
    """The signal that ended the sweep early, if one did."""

    @property
    def runs(self) -> list[Run]:
        """In the order asked for. A job that never began has no run."""
        return [run for job in self.jobs if (run := job.run())]

    @property
    def failed(self) -> list[Job]:
        return [job for job in self.jobs if job.error and not job.refused]

    @property
    def exit_code(self) -> int:
        """Divergence is a result, so it gives 0."""
        return 128 + self.signal if self.signal else int(bool(self.failed))


def sweep_name(configs: list[Config], kind: str = "sweep") -> str:
    """The same for the same runs, however they execute."""
    settings = sorted(request_of(config, "out") for config in configs)
    return f"{configs[0].experiment or kind}-{hashlib.sha256(''.join(settings).encode()).hexdigest()[:8]}"


def in_group(configs: Iterable[Config], name: str) -> list[Config]:
    """W&B shows a sweep's runs together, unless the user has named a group."""
    return [
        config.model_copy(update={"wandb": config.wandb.model_copy(update={"group": name})})
        if config.wandb.group is None and config.logger in ("wandb", "all")
        else config
        for config in configs
    ]
