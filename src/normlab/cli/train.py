"""`normlab train`: one run, or a sweep."""

import argparse
import sys

from normlab.config import GROUPS, Config, search_path
from normlab.errors import Refused

_DESCRIPTION = """\
Train an encoder and record its gradients layer by layer.

  normlab train norm=rmsnorm placement=pre depth=48
  normlab train -m placement=pre,post,deep depth=12,48 seed=0,1,2
  normlab train experiment=warmup
  normlab train data.path=my_text.txt
  normlab train resume=RUN_FOLDER resume_step=100 lr=5e-4
"""
_UNLISTED = """\
Not listed above: judge.*, data.*, the methods' parameters and the size presets' values.
`normlab train --cfg [key=value ...]` prints every setting of a run, and `normlab list` each method's.
"""


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        choices = [f"  {group}: {', '.join(sorted(search_path.options(group)))}" for group in GROUPS]
        choices.append(f"  experiment: {', '.join(sorted(search_path.experiments()))}")
        defaults = (search_path.CONFIGS / "config.yaml").read_text(encoding="utf-8").partition("\n\n")[2]
        settings = ["Other settings:", "", defaults, _UNLISTED]
        return "\n".join([super().format_help(), "Choices:", *choices, "", *settings])


def main(argv: list[str]) -> int:
    parser = _Parser(
        "normlab train",
        usage="%(prog)s [-m] [--cfg] [key=value ...]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", action="store_true", help="print the settings and do not train")
    flags, overrides = parser.parse_known_args(argv)
    if flags.cfg:
        # Hydra spells it `--cfg job`.
        overrides = [override for override in overrides if override != "job"]

    from normlab.sweeps.grid import expand

    grid = expand(overrides, sweep=flags.multirun)
    jobs = grid.configs[0].jobs
    # With -m or an experiment it is a limit, which holds however few the runs are.
    if jobs not in ("auto", 1) and grid.is_one_run and not (flags.multirun or grid.experiment):
        raise Refused(f"jobs={jobs} has no effect on a single run. For its CPU threads, use threads={jobs}.")
    if flags.cfg:
        import yaml

        for note in grid.notes:
            print(note, file=sys.stderr)
        yaml.safe_dump_all([c.flat() for c in grid.configs], sys.stdout, sort_keys=False, allow_unicode=True)
        return 0
    if grid.experiment and grid.experiment.study:
        from normlab.experiments.run import run_study

        return run_study(grid, grid.experiment, overrides)
    if grid.is_one_run:
        return run_one(grid.configs[0])
    from normlab.sweeps.run import run_grid

    return run_grid(grid)


def run_one(config: Config) -> int:
    import shlex

    from normlab.loggers.console import Terminal
    from normlab.runs import Run
    from normlab.trainer.launch import launch
    from normlab.trainer.plan import rank
    from normlab.trainer.stop import StopRequest

    stop = StopRequest()
    if rank() > 0:
        launch(config, stop=stop)
        return 0
    terminal = Terminal()
    launched = launch(config, terminal, stop)
    run = Run(launched.path)
    if run.summary["status"] == "interrupted":
        same = "The same command" + ", without fresh=true," * config.fresh
        terminal.note(f"Interrupted after step {run.last_step}. {same} resumes the run.\nRun: {run.path}")
        return 128 + (stop.signal or 2)
    if not launched.trained:
        terminal.note("This run has already finished; here is its result. Add fresh=true to train it again.")
    terminal.result(run)
    if run.summary["outcome"] in ("stalled", "diverged"):
        terminal.note(f"To see why: normlab explain {shlex.quote(str(run.path))}")
    return 0
