"""`normlab train`: one run, or a sweep."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from normlab.config import GROUPS, Config, search_path

if TYPE_CHECKING:
    from normlab.sweeps.grid import Grid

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
        usage="%(prog)s [-m] [--cfg | --plan] [key=value ...]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", action="store_true", help="print the settings and do not train")
    parser.add_argument(
        "--plan", action="store_true", help="print parameters, tokens, FLOPs and memory instead"
    )
    flags, overrides = parser.parse_known_args(argv)
    if flags.cfg:
        # Hydra spells it `--cfg job`.
        overrides = [override for override in overrides if override != "job"]

    from normlab.api.training import refuse_jobs
    from normlab.sweeps.grid import expand

    grid = expand(overrides, sweep=flags.multirun)
    if grid.is_one_run and not flags.multirun:
        refuse_jobs(grid)
    if flags.cfg:
        import yaml

        for note in grid.notes:
            print(note, file=sys.stderr)
        yaml.safe_dump_all([c.flat() for c in grid.configs], sys.stdout, sort_keys=False, allow_unicode=True)
        return 0
    if flags.plan:
        from normlab.progress import plain_console
        from normlab.report.tables import print_table
        from normlab.sweeps.budget import budget_table

        for note in grid.notes:
            print(note, file=sys.stderr)
        print_table(budget_table(grid), plain_console())
        return 0
    if grid.experiment and grid.experiment.study:
        from normlab.experiments.run import run_study

        return run_study(grid, grid.experiment, overrides)
    return _one(grid.configs[0]) if grid.is_one_run else _several(grid)


def _one(config: Config) -> int:
    from normlab.api.training import train_one
    from normlab.loggers.console import Terminal
    from normlab.runs import Run
    from normlab.trainer.launch import launch
    from normlab.trainer.plan import rank

    terminal = Terminal()
    launched, exit_code = train_one(config, terminal, launch)
    if not exit_code and rank() == 0:
        terminal.result(run := Run(launched.path))
        if run.summary["outcome"] in ("stalled", "diverged"):
            terminal.note(f"To see why: normlab explain {shlex.quote(str(run.path))}")
    return exit_code


def _several(grid: "Grid") -> int:
    from normlab.sweeps.jobs import sweep_name
    from normlab.sweeps.run import conclude, run_grid, show_results

    swept = run_grid(grid)
    if not swept.signal:
        show_results(swept.runs, Path(grid.configs[0].out).expanduser() / f"{sweep_name(grid.configs)}.html")
    return conclude(swept)
