"""`normlab compare DIR...`: the comparison table of some runs."""

import argparse
import sys

from normlab.errors import RunError


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="normlab compare",
        description="Group runs by what differs, aggregate their seeds, and say what can be told apart.",
    )
    parser.add_argument(
        "folders",
        nargs="*",
        default=["results/runs"],
        metavar="DIR",
        help="runs, or folders of runs (results/runs)",
    )
    parser.add_argument("--format", choices=["terminal", "csv", "markdown", "latex"], default="terminal")
    parser.add_argument(
        "--pool-code", action="store_true", help="pool seeds that different versions of the code trained"
    )
    arguments = parser.parse_intermixed_args(argv)

    from normlab.compare import compare
    from normlab.judge.formatting import printable
    from normlab.report import tables
    from normlab.runs import survey

    runs, skipped = survey(*arguments.folders)
    for note in skipped:
        print(f"Skipped: {printable(note)}", file=sys.stderr)
    if not runs:
        raise RunError(f"There are no runs in {', '.join(arguments.folders)}. `normlab train` makes some.")
    comparison = compare(runs, pool_code=arguments.pool_code)
    if arguments.format == "terminal":
        tables.print_comparison(comparison)
        return 0
    render = {"csv": tables.to_csv, "markdown": tables.to_markdown, "latex": tables.to_latex}[
        arguments.format
    ]
    print(render(comparison), end="")
    if arguments.format != "markdown":
        # CSV has no place for them, and nobody reads LaTeX's comments.
        for remark in tables.remarks(comparison):
            print(printable(remark), file=sys.stderr)
    return 0
