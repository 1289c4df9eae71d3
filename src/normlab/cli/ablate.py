"""`normlab ablate CHANGE... [--on SETTING...]`: judge one change against its baseline."""

import argparse
import json
import sys
from contextlib import nullcontext, redirect_stdout

from normlab.cli.warnings import printed_once

_DESCRIPTION = """\
Say whether a change is better, worse or a tie, or what that depends on.

  normlab ablate placement=deep
  normlab ablate attention.qk_norm=true --on depth=24 data.path=books/

Each side gets its own learning rate, and the two are compared on fresh, paired seeds. The verdict
is checked in a shorter and a longer run, under a second init, and against controls. The baseline
is recipe=llama at size=proxy. Repeating the command resumes it, and other changes reuse the
baseline's runs.
"""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab ablate",
        usage="%(prog)s CHANGE... [--on SETTING...] [--plan] [--format {terminal,json}]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("change", nargs="+", metavar="CHANGE", help="key=value, for the new side alone")
    parser.add_argument(
        "--on", nargs="+", action="extend", default=[], metavar="SETTING", help="key=value, for both sides"
    )
    parser.add_argument("--plan", action="store_true", help="print the cost, and train nothing")
    parser.add_argument("--format", choices=["terminal", "json"], default="terminal")
    flags = parser.parse_intermixed_args(argv)

    from normlab.ablations.runner import Unfinished
    from normlab.api.ablating import judge_change, plan_change
    from normlab.judge.formatting import printable
    from normlab.sweeps.progress import leader_console

    try:
        with redirect_stdout(sys.stderr) if flags.format == "json" else nullcontext():
            runner, plan = plan_change(flags.change, flags.on)
            plan.print(leader_console())
            if not flags.plan:
                with printed_once():
                    found = judge_change(runner)
                leader_console().print()
                found.print(leader_console())
                leader_console().print(f"Page: {printable(str(found.page))}")
    except Unfinished as unfinished:
        return unfinished.exit_code
    if flags.format == "json":
        print(json.dumps((plan if flags.plan else found).to_dict(), indent=2))
    return 0
