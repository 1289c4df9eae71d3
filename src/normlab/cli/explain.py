"""`normlab explain RUN`: what went wrong, where and in which order."""

import argparse
import shlex
import shutil
from pathlib import Path

from normlab.cli.log_flags import add_log_flags, chosen_columns
from normlab.errors import RunError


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

    from normlab.api.explaining import only_run, thresholds_in, try_suggestions
    from normlab.judge import explain
    from normlab.judge.formatting import printable
    from normlab.judge.record import thresholds_of

    run = only_run(arguments.run, chosen_columns(arguments))
    thresholds = thresholds_in(arguments.settings, arguments.tries)
    explanation = explain(run, thresholds_of(run, thresholds))
    print(explanation.text(min(max(shutil.get_terminal_size().columns, 40), 110)), flush=True)
    if arguments.tries:
        return try_suggestions(run, explanation, arguments.settings)[1]
    if run.summary["status"] != "running" and any(one.settings for one in explanation.suggestions):
        again = shlex.join(["normlab", "explain", str(run.path), *thresholds, "--try"])
        print(f"\nTo train these and rank them: {printable(again)}")
    return 0
