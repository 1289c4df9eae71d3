"""`normlab compare DIR...`: the comparison table of some runs."""

import argparse
import sys

from normlab.cli.log_flags import add_log_flags, chosen_columns
from normlab.cli.warnings import printed_once
from normlab.errors import RunError


def add_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="compare with the runs that have this setting, instead of with the best runs; may be repeated",
    )


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="normlab compare",
        description="Average the final loss over seeds, and test which differences between methods are significant.",
    )
    parser.add_argument(
        "folders",
        nargs="*",
        default=["results/runs"],
        metavar="DIR",
        help="runs, folders of runs, or other tools' logs (default: results/runs)",
    )
    parser.add_argument("--format", choices=["terminal", "csv", "markdown", "latex"], default="terminal")
    parser.add_argument(
        "--pool-code",
        action="store_true",
        help="average over seeds even if different versions of the code trained them",
    )
    add_log_flags(parser)
    add_baseline(parser)
    arguments = parser.parse_intermixed_args(argv)

    from normlab.api import comparing
    from normlab.comparisons.more_seeds import seed_advice
    from normlab.judge.formatting import printable
    from normlab.judge.loading import survey
    from normlab.report import latex, tables

    runs, skipped = survey(*arguments.folders, columns=chosen_columns(arguments))
    for note in skipped:
        print(f"Skipped: {printable(note)}", file=sys.stderr)
    if not runs:
        raise RunError(f"There are no runs in {', '.join(arguments.folders)}. `normlab train` makes some.")
    if arguments.format == "terminal":
        tables.print_comparison(
            comparing.compare(runs, baseline=arguments.baseline, pool_code=arguments.pool_code).comparison
        )
        return 0
    render = {"csv": tables.to_csv, "markdown": tables.to_markdown, "latex": latex.to_latex}[arguments.format]
    shared = comparing.shared(runs, arguments.pool_code, arguments.baseline)
    with printed_once():
        print(render(shared), end="")
    if arguments.format != "markdown":
        # CSV has no place for them, and nobody reads LaTeX's comments.
        for remark in [*tables.remarks(shared), *seed_advice(shared)[0]]:
            print(printable(remark), file=sys.stderr)
    if seed_advice(shared)[1]:
        print("Without --format, this command also prints how to train more seeds.", file=sys.stderr)
    return 0
