"""`normlab.explain`."""

import os
import shlex
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from normlab import display, judge
from normlab.api.calls import Arguments, calling, raise_if_unfinished
from normlab.api.results import RunList, as_call
from normlab.config import search_path
from normlab.errors import RunError
from normlab.judge.formatting import count, printable
from normlab.judge.loading import survey
from normlab.judge.record import thresholds_of
from normlab.runs import Run
from normlab.runs.given import recalled
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.logs import LogRun

_MOST_LISTED = 20


@dataclass(frozen=True, repr=False)
class ExplanationResult(judge.Explanation):
    tried: RunList = field(default_factory=RunList)
    """With `tries=True`, the runs that the suggestions gave."""

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        events = [[one.title, one.text] for one in self.events]
        advice = [[one.title, one.reason] for one in self.suggestions]
        side = " (layer 0 is on the input side)" * any(one.layers for one in self.events)
        return display.block(
            display.paragraph(self.name, bold=True),
            *map(display.paragraph, [self.headline, *self.notes]),
            display.table([f"What happened, in order{side}", ""], events),
            display.table(["Worth trying next", ""], advice),
        )


def explain(
    run: Run | str | os.PathLike[str], *overrides: Arguments, tries: bool = False, **settings: Any
) -> ExplanationResult:
    """Say how a run ended and why, what went wrong in which order, and what to try next.

        print(normlab.explain(run))

    It takes a run, its folder, or another tool's log. The settings are thresholds, such as `judge__margin=0.5`.
    With `tries` it trains and ranks the suggestions, and also takes `out`, `device`, `jobs` and the like.
    """
    if not isinstance(run, Run | str | os.PathLike):
        raise RunError(f"explain takes one run or its folder, and not a {type(run).__name__}.")
    run = run if isinstance(run, Run) else only_run(os.fsdecode(run), ColumnChoice())
    with calling() as call, search_path.offering(recalled(run, strict=False)):
        typed = call.overrides(*overrides, settings)
        found = judge.explain(run, thresholds_of(run, thresholds_in(typed, tries)))
        tried, exit_code = try_suggestions(run, found, typed) if tries else ([], 0)
    raise_if_unfinished(exit_code)
    advice = [replace(one, command=one.command and as_call(one.command, [run])) for one in found.suggestions]
    return ExplanationResult(**vars(replace(found, suggestions=advice)), tried=RunList(tried))


def thresholds_in(settings: list[str], tries: bool) -> list[str]:
    """Without trials every setting must be one."""
    return [one for one in settings if one.startswith("judge.") or not tries]


def only_run(path: str, columns: ColumnChoice) -> Run:
    runs, skipped = survey(path, columns=columns)
    if not runs:
        raise RunError("\n".join(skipped) or f"There is no run in {path}.")
    if len(runs) > 1:
        paths = Counter(run.path for run in runs)
        names = [
            shlex.join([str(run.path), "--run", run.label])
            if isinstance(run, LogRun) and paths[run.path] > 1
            else str(run.path)
            for run in runs
        ]
        listed = [
            f"  {printable(name)}  ({run.summary['outcome']})"
            for name, run in zip(names[:_MOST_LISTED], runs, strict=False)
        ]
        listed += ["  ..."] * (len(runs) > _MOST_LISTED)
        raise RunError("\n".join([f"{path} holds {len(runs)} runs. Name one:", *listed]))
    return runs[0]


def try_suggestions(run: Run, explanation: judge.Explanation, settings: list[str]) -> tuple[list[Run], int]:
    """Train them, and print their ranking. Returns their runs and the exit code."""
    from normlab.config.parse import single_values
    from normlab.sweeps.run import conclude, run_configs
    from normlab.sweeps.trials import plan_trials, ranking

    trials = plan_trials(run, explanation, single_values(settings))
    if not trials:
        print("\nThere is nothing to try: no suggestion changes a setting.")
        return [], 0
    print(f"\nTrying {count(len(trials), 'suggestion')}.", flush=True)
    swept = run_configs(
        [trial.config for trial in trials], said=[n for one in trials for n in one.config.notes]
    )
    by_overrides = {trial.config.overrides: trial for trial in trials}
    tried = {job.path: by_overrides[job.config.overrides] for job in swept.jobs if job.run()}
    if tried and not swept.signal:
        print("", *map(printable, ranking(run, explanation.outcome, tried)), sep="\n")
    return swept.runs, conclude(swept)
