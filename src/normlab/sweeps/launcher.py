"""Hand a sweep's missing runs to the Hydra launcher that the user chose."""

import math
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from normlab.config import Config, search_path
from normlab.config.overrides import key_of, spell
from normlab.errors import ConfigError, Refused
from normlab.sweeps.cluster import ClusterTask
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.jobs import Job, Swept

_HONOURED = re.compile(
    r"hydra(/launcher|\.launcher\..+|\.sweep\.(dir|subdir)|\.job\.(name|env_set.*|env_copy))"
)
_INSTEAD = {
    "hydra/sweeper": "normlab expands the grid itself. To search, use `normlab frontier` or a W&B sweep",
    "hydra.sweeper": "give the values to sweep as key=a,b with -m",
    "hydra.run": "use out=FOLDER",
    "hydra.mode": "use -m to sweep",
}
_OTHERWISE = (
    "only hydra/launcher, hydra.launcher.*, hydra.sweep.dir and .subdir, hydra.job.name and .env_* are used"
)
_POLL_S = 1.0
# Each look at a run reads from a disk that the whole cluster shares.
_LOOKS_PER_S = 20
# Slurm's default MaxArraySize is 1,001.
_LARGEST_ARRAY = 1000
# Slurm's controller serves the whole cluster.
_SQUEUE_EVERY_S = 10.0


def chosen(overrides: Sequence[str]) -> list[str]:
    """The overrides, if they choose a launcher. One that would change nothing is refused."""
    # The basic sweeper's grid is the one that normlab makes.
    overrides = [override for override in overrides if override != "hydra/sweeper=basic"]
    keys = [key_of(override).lstrip("+") for override in overrides]
    for override, key in zip(overrides, keys, strict=True):
        if not _HONOURED.fullmatch(key):
            reason = next((text for start, text in _INSTEAD.items() if key.startswith(start)), _OTHERWISE)
            raise Refused(f"{override} has no effect: {reason}.")
        if "hydra/launcher" not in keys:
            raise Refused(f"{override} has no effect without hydra/launcher=. Runs go where out= says.")
    return overrides


@dataclass(frozen=True)
class _TaskFunction:
    folder: Path
    threads: int

    def __call__(self, settings: DictConfig) -> None:
        ClusterTask(self.folder, settings.job).run(self.threads)


class Launcher:
    """Made before any text is prepared, so that a bad override is refused at once."""

    def __init__(self, overrides: list[str], configs: list[Config]) -> None:
        self._overrides = overrides
        # Hidden, so that readers of runs pass over it.
        self._home = Path(configs[0].out).expanduser().absolute() / ".launcher"
        _refuse_unusable(_compose(overrides)[1], configs)

    def run(self, queue: JobQueue) -> Swept:
        try:
            while jobs := queue.waiting.copy():
                queue.waiting.clear()
                self._launch(jobs, queue)
        except KeyboardInterrupt:
            queue.progress.note("Jobs in a cluster's queue continue until you cancel them there.")
            return queue.result(signal.SIGINT)
        return queue.result()

    def _launch(self, jobs: list[Job], queue: JobQueue) -> None:
        self._home.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._home))
        context, settings = _compose([spell("hydra.sweep.dir", str(folder)), *self._overrides])
        name, logs = settings.hydra.runtime.choices["hydra/launcher"], settings.hydra.sweep.dir
        tasks = {job: ClusterTask(folder, number) for number, job in enumerate(jobs)}
        for job, task in tasks.items():
            task.prepare(job)
        queue.progress.use(f"through hydra/launcher={name}, with its logs in {logs}")

        function = _TaskFunction(folder, settings.hydra.launcher.get("cpus_per_task") or 1)
        loss = f"The job ended without a result. Its log is in {logs}."
        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context, task_function=function, config=settings
            )
            with _outlasting_failures(launcher, lambda: _poll(tasks, queue)):
                launcher.launch([[f"job={number}"] for number in range(len(jobs))], initial_job_idx=0)
        except Exception as error:
            loss = f"hydra/launcher={name} failed: {str(error).strip()}"
        _poll(tasks, queue)
        for job in tasks:
            job.record_loss(loss, "interrupted")
            queue.over(job)


def _compose(overrides: list[str]) -> tuple[HydraContext, DictConfig]:
    """Not through hydra.main, which reads argv and expands the grid without skipping or collapsing cells."""
    setup_globals()
    version.setbase("1.3")
    JobRuntime().set("name", "normlab")
    ConfigStore.instance().store("normlab_job", {"job": 0})
    search = create_config_search_path(str(search_path.CONFIGS))
    if (own := Path.cwd() / "configs").is_dir():
        search.prepend("user", f"file://{own}", anchor="main")
    loader = ConfigLoaderImpl(search)
    try:
        settings = loader.load_configuration("normlab_job", overrides, RunMode.MULTIRUN)
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error or error.__cause__).split("\nConfig search path")[0].strip()
        hint = "\nInstall the Slurm launcher with: pip install hydra-submitit-launcher" * (
            "submitit" in message
        )
        raise ConfigError(message + hint * ("Could not" in message and "override" not in message)) from None
    return HydraContext(loader, Callbacks(settings)), settings


def _refuse_unusable(settings: DictConfig, configs: list[Config]) -> None:
    if any(key_of(override) == "jobs" for config in configs for override in config.overrides):
        raise Refused(
            "jobs has no effect with hydra/launcher=: the launcher decides how many runs train at once."
        )
    for key in ("nodes", "tasks_per_node"):
        if settings.hydra.launcher.get(key, 1) > 1:
            raise Refused(f"hydra.launcher.{key} must be 1. To spread one run over devices, use torchrun.")


def _poll(tasks: dict[Job, ClusterTask], queue: JobQueue) -> bool:
    """Returns whether any job has yet to report."""
    for job in list(tasks):
        if tasks[job].collect(job):
            del tasks[job]
            queue.over(job)
        elif (run := job.run()) and run.summary["status"] == "running":
            queue.progress.advance(job, run.last_step)
    queue.progress.tick()
    return bool(tasks)


@contextmanager
def _outlasting_failures(launcher: Any, poll: Callable[[], bool]) -> Iterator[None]:
    """submitit's launcher raises at the first job that was killed. Have it wait for all the others first."""
    if "submitit" not in type(launcher).__module__:
        yield
        return
    from submitit import AutoExecutor

    submit = AutoExecutor.map_array

    def submit_and_wait(executor: Any, function: Any, *arguments: Sequence[Any]) -> list[Any]:
        arrays = math.ceil(len(arguments[0]) / _LARGEST_ARRAY)
        if executor.cluster == "slurm":
            # Slurm applies this limit to each array.
            at_once = launcher.params["array_parallelism"]
            executor.update_parameters(slurm_array_parallelism=max(1, at_once // arrays))
        submitted = []
        try:
            for first in range(arrays):
                submitted += submit(executor, function, *(values[first::arrays] for values in arguments))
        except Exception:
            # A cluster may limit a user's jobs. Those that it took are alive all the same.
            wait_for(executor, submitted)
            raise
        wait_for(executor, submitted)
        # The results are in the tasks' folder, and the launcher would wait long for each that is missing.
        return []

    def wait_for(executor: Any, submitted: list[Any]) -> None:
        is_slurm, ask_at = executor.cluster == "slurm", 0.0
        while submitted and poll():
            if not is_slurm and all(job.done() for job in submitted):
                return
            if is_slurm and time.monotonic() >= ask_at:
                if _have_left(submitted, launcher.params["additional_parameters"].get("clusters")):
                    return
                ask_at = time.monotonic() + _SQUEUE_EVERY_S
            time.sleep(max(_POLL_S, len(submitted) / _LOOKS_PER_S))

    AutoExecutor.map_array = submit_and_wait
    try:
        yield
    finally:
        AutoExecutor.map_array = submit


def _have_left(submitted: list[Any], clusters: str | None) -> bool:
    """Only the queue tells whether a pre-empted job will run again, and not every cluster keeps accounts."""
    command = [
        "squeue",
        "--me",
        "--all",
        "--noheader",
        "--format=%F",
        *[f"--clusters={clusters}"] * bool(clusters),
    ]
    listed = subprocess.run(command, capture_output=True, text=True)
    arrays = {job.job_id.partition("_")[0] for job in submitted}
    # A controller that does not answer has not lost its jobs.
    return listed.returncode == 0 and arrays.isdisjoint(listed.stdout.split())
