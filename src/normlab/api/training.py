"""`normlab.train` and `normlab.sweep`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from normlab.api.calls import Arguments, calling, raise_if_unfinished
from normlab.config import Config
from normlab.errors import ConfigError, Refused
from normlab.runs import Run
from normlab.sweeps.grid import Grid, expand

if TYPE_CHECKING:
    from normlab.api.results import RunList
    from normlab.loggers.console import Terminal
    from normlab.trainer.launch import Launched


def train(*overrides: Arguments, **settings: Any) -> Run:
    """Train one run and return it. A run that has finished is found again, and an interrupted one resumes.

        run = normlab.train(placement="deep", depth=12, data__path="text.txt")
        run = normlab.train(["placement=deep", "depth=12"], norm=MyNorm)

    It takes the settings of `normlab train`. A run that diverges is a result, and is returned too.
    """
    with calling() as call:
        from normlab.loggers.console import Terminal
        from normlab.sweeps.alone import launch_in_worker
        from normlab.trainer.launch import launch
        from normlab.trainer.plan import ranks

        grid = expand(call.overrides(*overrides, settings))
        if not grid.is_one_run:
            raise ConfigError(
                f"train makes one run, but these settings make a sweep: {grid.cause}. Use normlab.sweep."
            )
        _refuse_study(grid)
        refuse_jobs(grid)
        # Under torchrun the caller is itself one of the ranks.
        launched, exit_code = train_one(
            grid.configs[0], Terminal(), launch if ranks() > 1 else launch_in_worker
        )
    raise_if_unfinished(exit_code)
    return Run(launched.path)


def sweep(*overrides: Arguments, **settings: Any) -> "RunList":
    """Train a run for each combination of the listed values, side by side, and return them all.

        runs = normlab.sweep(placement=["pre", "post"], norm=["rmsnorm", MyNorm], seed=range(3))

    If a run crashes, the others are trained first and NormlabError is raised then.
    """
    with calling() as call:
        from normlab.api.results import RunList
        from normlab.sweeps.run import conclude, run_grid

        grid = expand(call.overrides(*overrides, settings, sweep=True))
        _refuse_study(grid)
        swept = run_grid(grid)
        exit_code = conclude(swept)
    raise_if_unfinished(exit_code, (job.error for job in swept.failed))
    return RunList(swept.runs)


def refuse_jobs(grid: Grid) -> None:
    """For one run. With an experiment `jobs` is a limit, which holds however few the runs are."""
    if (jobs := grid.configs[0].jobs) not in ("auto", 1) and not grid.experiment:
        raise Refused(f"jobs={jobs} has no effect on a single run. For its CPU threads, use threads={jobs}.")


def train_one(
    config: Config, terminal: "Terminal", launch: Callable[..., "Launched"]
) -> tuple["Launched", int]:
    """The run, and the exit code. `launch` decides in which process it trains."""
    from normlab.trainer.plan import rank
    from normlab.trainer.stop import StopRequest

    stop = StopRequest()
    if rank() > 0:
        return launch(config, stop=stop), 0
    launched = launch(config, terminal, stop)
    run = Run(launched.path)
    if run.summary["status"] == "interrupted":
        same = "The same command" + ", without fresh=true," * config.fresh
        terminal.note(f"Interrupted after step {run.last_step}. {same} resumes the run.\nRun: {run.path}")
        return launched, 128 + (stop.signal or 2)
    if not launched.trained:
        terminal.note("This run has already finished; here is its result. Add fresh=true to train it again.")
    return launched, 0


def _refuse_study(grid: Grid) -> None:
    if grid.experiment and grid.experiment.study:
        name = grid.experiment.name
        raise Refused(
            f"experiment={name} is a study, which tunes its rates and writes its own report. "
            f"Run `normlab train experiment={name}`; normlab.load_runs then reads its runs."
        )
