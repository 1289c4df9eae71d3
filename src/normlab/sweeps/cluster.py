"""Jobs that another scheduler starts. They share a folder with the sweep: configurations go in, results come out."""

import os
import pickle
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from normlab.config import Config
from normlab.loggers.console import Terminal
from normlab.runs import Run, RunWriter
from normlab.runs.folder import atomic_file
from normlab.sweeps.jobs import Job
from normlab.sweeps.worker import Done
from normlab.trainer.launch import launch_plan
from normlab.trainer.plan import ENDED, make_plan
from normlab.trainer.stop import StopRequest


@dataclass(frozen=True)
class ClusterTask:
    folder: Path
    number: int

    def prepare(self, job: Job) -> None:
        if job.config.fresh and job.path.exists():
            with RunWriter(job.path) as writer:
                writer.set_aside()
        # Or the job would start over each time it is requeued.
        self._write("config", job.config.model_copy(update={"fresh": False}))

    def run(self, threads: int) -> None:
        """In the scheduler's process."""
        config: Config = pickle.loads(self._file("config").read_bytes())
        if str(Path.cwd()) not in sys.path:
            # The user's own methods lie there.
            sys.path.append(str(Path.cwd()))
        terminal, path = Terminal(), None
        try:
            path = _train_through_preemption(config, threads, terminal)
            done = Done()
        except Exception as error:
            done = Done.of(error)
            terminal.note(f"error: {done.error}")
        self._write("result", (path, done))

    def collect(self, job: Job) -> bool:
        """Whether the job has reported."""
        if not self._file("result").exists():
            return False
        path, done = pickle.loads(self._file("result").read_bytes())
        # Code edited while the job was queued gives another folder.
        job.path, job.error, job.refused = path or job.path, done.error, done.refused
        return True

    def _file(self, kind: str) -> Path:
        return self.folder / f"{self.number}.{kind}"

    def _write(self, kind: str, content: object) -> None:
        with atomic_file(self._file(kind)) as file:
            pickle.dump(content, file)


def _train_through_preemption(config: Config, threads: int, terminal: Terminal) -> Path:
    """submitit's handler would requeue and exit in the middle of a step, so it waits for the checkpoint."""
    plan = make_plan(config, terminal.note)
    import torch

    torch.set_num_threads(threads)
    stop, warned = StopRequest(), False

    def postpone(number: int, frame: FrameType | None) -> None:
        nonlocal warned
        stop.signal, warned = number, True

    warning = getattr(signal, "SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2"), None)
    requeue = signal.getsignal(warning) if warning else None
    if warning and callable(requeue):
        signal.signal(warning, postpone)
    while True:
        launch_plan(plan, terminal, stop)
        if Run(plan.path).summary["status"] in ENDED:
            terminal.result(Run(plan.path))
            return plan.path
        if not callable(requeue) or stop.signal == signal.SIGINT:
            raise KeyboardInterrupt
        # Slurm sends SIGTERM ahead of both a cancellation and a pre-emption. A job that left now would
        # count as complete, so it saves and goes on until the scheduler kills or warns it.
        stop.signal = None
        if warned:
            requeue(warning or 0, None)
