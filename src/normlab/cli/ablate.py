"""`normlab ablate CHANGE... [--on SETTING...]`: judge one change against its baseline."""

import argparse
import json
import math
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normlab.cli.warnings import printed_once

if TYPE_CHECKING:
    from normlab.ablations.design import Design
    from normlab.ablations.runner import Runner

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

    from normlab.ablations.design import design_of
    from normlab.ablations.runner import Runner, Unfinished

    design = design_of(flags.change, flags.on)
    runner = Runner(design)
    try:
        with redirect_stdout(sys.stderr) if flags.format == "json" else nullcontext():
            answer = _plan(design, runner)
            answer = answer if flags.plan else _judge(design, runner)
    except Unfinished as unfinished:
        return unfinished.exit_code
    if flags.format == "json":
        print(json.dumps(answer, indent=2))
    return 0


def _plan(design: "Design", runner: "Runner") -> dict[str, Any]:
    from normlab.ablations.cost import stages
    from normlab.ablations.stopping import LOOKS
    from normlab.ablations.trials import config_of
    from normlab.ablations.write_up import set_up
    from normlab.judge.formatting import count, printable
    from normlab.report.tables import TextTable, print_table
    from normlab.sweeps.progress import leader_console

    console, cost = leader_console(), stages(design, runner)
    runs, minutes = sum(one.runs - one.finished for one in cost), sum(one.core_minutes for one in cost)
    console.print(printable(f"{design.name} against {set_up(design)}."), style="bold")
    console.print(printable(f"The text is {runner.corpus.source}."))
    for note in [*config_of(design.change).notes, *design.notes, *_repeats(runner)]:
        console.print(printable(note))
    rows = [[one.name, str(one.runs), str(one.finished), f"{one.core_minutes:.1f}"] for one in cost]
    time = count(math.ceil(minutes), "minute")
    title = f"If the answer is plain: {count(runs, 'run')} to train, about {time} of one CPU core"
    console.print()
    print_table(TextTable(title, ["stage", "runs", "finished", "core-minutes left"], rows), console)
    console.print(
        f"A best rate further off, a close call (up to {LOOKS[-1]} seeds) or the controls can double or triple that."
    )
    return {"runs": runs, "core_minutes": minutes, "stages": list(map(asdict, cost))}


def _repeats(runner: "Runner") -> list[str]:
    if runner.passes <= 1:
        return []
    return [
        f"Each run reads its text {runner.passes:.1f} times, so a verdict must also hold on the training loss."
    ]


def _judge(design: "Design", runner: "Runner") -> dict[str, Any]:
    from normlab.ablations import write_up
    from normlab.ablations.trials import config_of
    from normlab.ablations.verdict import ablate
    from normlab.judge.formatting import printable
    from normlab.report.tables import print_table
    from normlab.sweeps.progress import leader_console

    console = leader_console()
    found = ablate(
        design, runner.train, runner.passes > 1, lambda stage: console.print(f"\n{stage}", style="bold")
    )
    found.notes += [f"The text is {runner.corpus.source}.", *_repeats(runner)]
    console.print()
    print_table(write_up.table(found), console)
    console.print(printable(write_up.headline(found)), style="bold")
    for sentence in write_up.sentences(found):
        console.print(printable(sentence))
    with printed_once():
        page = write_up.write(found, Path(config_of(design.baseline).out).expanduser() / runner.name)
    console.print(f"Page: {printable(str(page))}")
    return write_up.as_json(found) | {"page": str(page)}
