"""`normlab explain RUN`: what went wrong, where and in which order."""

import argparse
import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from normlab.cli.log_flags import add_log_flags, chosen_columns
from normlab.errors import RunError

if TYPE_CHECKING:
    from normlab.judge import Explanation
    from normlab.runs import Run

_MOST_LISTED = 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="normlab explain",
        description="Say how a run ended and why, list what went wrong in order, and suggest what to try next.",
    )
    parser.add_argument(
        "run", metavar="RUN", help="a run's folder, a folder that holds one run, or another tool's log"
    )
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="other thresholds, such as judge.margin=0.5; with --try also out, data.path, device, jobs and the like",
    )
    parser.add_argument(
        "--try",
        dest="tries",
        action="store_true",
        help="train the suggestions beside the run, and rank them by validation loss",
    )
    add_log_flags(parser)
    arguments = parser.parse_intermixed_args(argv)
    if others := [word for word in arguments.settings if Path(word).is_dir()]:
        raise RunError("\n  ".join(["explain takes one run. Name one of these:", arguments.run, *others]))

    from normlab.judge import explain
    from normlab.judge.formatting import printable
    from normlab.judge.loading import survey
    from normlab.judge.record import thresholds_of
    from normlab.runs.logs import LogRun

    runs, skipped = survey(arguments.run, columns=chosen_columns(arguments))
    if not runs:
        raise RunError("\n".join(skipped) or f"There is no run in {arguments.run}.")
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
        raise RunError("\n".join([f"{arguments.run} holds {len(runs)} runs. Name one:", *listed]))
    [run] = runs
    thresholds = [one for one in arguments.settings if one.startswith("judge.") or not arguments.tries]
    explanation = explain(run, thresholds_of(run, thresholds))
    print(explanation.text(min(max(shutil.get_terminal_size().columns, 40), 110)), flush=True)
    if arguments.tries:
        return _try(run, explanation, arguments.settings)
    if run.summary["status"] != "running" and any(one.settings for one in explanation.suggestions):
        again = shlex.join(["normlab", "explain", str(run.path), *thresholds, "--try"])
        print(f"\nTo train these and rank them: {printable(again)}")
    return 0


def _try(run: "Run", explanation: "Explanation", settings: list[str]) -> int:
    from normlab.config.parse import single_values
    from normlab.judge.formatting import count, printable
    from normlab.sweeps.run import conclude, run_configs
    from normlab.sweeps.trials import plan_trials, ranking

    trials = plan_trials(run, explanation, single_values(settings))
    if not trials:
        print("\nThere is nothing to try: no suggestion changes a setting.")
        return 0
    print(f"\nTrying {count(len(trials), 'suggestion')}.", flush=True)
    swept = run_configs(
        [trial.config for trial in trials], said=[n for one in trials for n in one.config.notes]
    )
    by_overrides = {trial.config.overrides: trial for trial in trials}
    tried = {job.path: by_overrides[job.config.overrides] for job in swept.jobs if job.run()}
    if tried and not swept.signal:
        print("", *map(printable, ranking(run, explanation.outcome, tried)), sep="\n")
    return conclude(swept)
