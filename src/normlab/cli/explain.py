"""`normlab explain RUN`: what went wrong, where and in which order."""

import argparse
import shutil

from normlab.errors import RunError

_MOST_LISTED = 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="normlab explain",
        description="Judge a run afresh, list its events in order, and suggest what to try next.",
    )
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a folder that holds one run")
    parser.add_argument("thresholds", nargs="*", metavar="judge.KEY=VALUE", help="judge by other thresholds")
    arguments = parser.parse_args(argv)

    from normlab.judge import explain
    from normlab.judge.formatting import printable
    from normlab.judge.record import thresholds_of
    from normlab.runs import survey

    runs, skipped = survey(arguments.run)
    if not runs:
        raise RunError("\n".join(skipped) or f"There is no run in {arguments.run}.")
    if len(runs) > 1:
        listed = [f"  {printable(str(run.path))}  ({run.summary['outcome']})" for run in runs[:_MOST_LISTED]]
        listed += ["  ..."] * (len(runs) > _MOST_LISTED)
        raise RunError("\n".join([f"{arguments.run} holds {len(runs)} runs. Name one:", *listed]))
    explanation = explain(runs[0], thresholds_of(runs[0], arguments.thresholds))
    print(explanation.text(min(max(shutil.get_terminal_size().columns, 40), 110)))
    return 0
