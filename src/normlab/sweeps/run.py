"""A sweep in the terminal: its size, its progress, then its table and its page."""

from collections.abc import Callable, Sequence
from pathlib import Path

from normlab.comparisons import compare
from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.errors import NormlabError, Refused
from normlab.judge.formatting import count, printable
from normlab.runs import Run
from normlab.runs import folder as names
from normlab.sweeps.grid import Grid, nothing_to_run
from normlab.sweeps.job_queue import FollowUp, JobQueue
from normlab.sweeps.jobs import Job, Swept, in_group, sweep_name
from normlab.sweeps.pool import train_jobs
from normlab.sweeps.progress import SweepProgress, leader_console
from normlab.trainer.plan import rank, ranks

_MOST_NAMED = 5


def run_grid(grid: Grid) -> Swept:
    configs = grid.configs
    announce(f"{count(len(configs), 'run')}{' over ' * bool(grid.swept)}{', '.join(grid.swept)}.", grid.notes)
    return run_configs(configs, grid.hydra, said=grid.notes)


def announce(headline: str, notes: Sequence[str] = ()) -> None:
    console = leader_console()
    console.print(headline, style="bold")
    for note in notes:
        console.print(note)


def run_configs(
    configs: list[Config],
    hydra: Sequence[str] = (),
    group: str | None = None,
    said: Sequence[str] = (),
    follow_up: FollowUp | None = None,
) -> Swept:
    """Make the runs that are missing, with progress: here, on torchrun's ranks or through a Hydra launcher.

    `hydra` is `Grid.hydra`, `group` is W&B's, and `said` are notes that the user has read already.
    """
    run = _runner(configs, hydra)
    keys = differing_settings(configs) + ["lr"] * bool(follow_up)
    progress = SweepProgress(keys, said, growing=bool(follow_up))
    configs = in_group(configs, group or sweep_name(configs)) if rank() == 0 else []
    try:
        swept = run(JobQueue(configs, progress, follow_up))
    finally:
        progress.end()
    if swept.jobs and all(job.refused for job in swept.jobs):
        raise nothing_to_run(str(job.error) for job in swept.jobs)
    return swept


def _runner(configs: list[Config], hydra: Sequence[str]) -> Callable[[JobQueue], Swept]:
    if hydra:
        from normlab.sweeps import launcher

        if overrides := launcher.chosen(hydra):
            if ranks() > 1:
                raise Refused("torchrun and hydra/launcher= both start the processes. Choose one.")
            return launcher.Launcher(overrides, configs).run
    if ranks() == 1:
        return train_jobs
    if configs[0].jobs not in ("auto", 1):
        raise Refused(f"jobs={configs[0].jobs} has no effect: under torchrun each run takes all the ranks.")
    from normlab.sweeps.ranks import run_on_ranks
    from normlab.trainer.machine import choose_device

    return lambda queue: run_on_ranks(queue, choose_device(configs[0]))


def differing_settings(configs: list[Config]) -> list[str]:
    """The keys that tell the runs apart, without those that only follow from a method or a preset."""
    settings = [config.flat() for config in configs]
    asked = dict.fromkeys(key_of(override) for config in configs for override in config.overrides)
    return [key for key in asked if len({repr(one.get(key)) for one in settings}) > 1]


def show_results(runs: list[Run], page: Path) -> None:
    """The comparison table of these runs alone, then their page."""
    if not runs:
        return
    from normlab.report.tables import print_comparison

    console = leader_console()
    console.print()
    print_comparison(compare(runs), console)
    write_page(runs, page)


def write_page(runs: list[Run], page: Path) -> None:
    from normlab.report import write_report

    try:
        leader_console().print(f"Page: {write_report([run.path for run in runs], page)}")
    except (NormlabError, OSError) as error:
        # The list of failures comes next, and may tell why.
        leader_console().print(f"The page was not written: {printable(str(error))}")


def conclude(swept: Swept) -> int:
    """Say what went wrong and how to go on, last, where it is seen. Returns the exit code."""
    console = leader_console()
    by_error: dict[str, list[Job]] = {}
    for job in swept.jobs:
        if job.error:
            by_error.setdefault(job.error, []).append(job)
    for error, jobs in by_error.items():
        console.print(f"\n{count(len(jobs), 'run')} {'skipped' if jobs[0].refused else 'failed'}:", end=" ")
        console.print("\n".join(map(printable, error.splitlines())))
        for job in jobs[:_MOST_NAMED]:
            trace = job.path / names.TRACEBACK
            console.print(f"  {trace if trace.exists() else job.path.name}")
        if len(jobs) > _MOST_NAMED:
            console.print(f"  and {len(jobs) - _MOST_NAMED} more")
    if swept.exit_code:
        fresh = ", without fresh=true," * any(job.config.fresh for job in swept.jobs)
        console.print(
            f"{'Interrupted. ' * bool(swept.signal)}The same command{fresh} trains only the unfinished runs."
        )
    # torchrun ends all ranks when one fails, which could cut the first one's report short.
    return swept.exit_code if rank() == 0 else 0
