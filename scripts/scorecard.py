"""How often the early call agrees with the end of the run. Prints Markdown.

    python scripts/scorecard.py [TEXT_FILE ...]

The runs are listed in scripts/runs/early_call.txt. A call is right if it tells whether the run learns, so it need not
tell a stall from a divergence. The baseline always gives the commoner answer.
"""

import sys
from dataclasses import dataclass

from small_runs import parse_arguments, rows, share, train

from normlab.judge import is_dead
from normlab.judge.early_call import RIGHT, early_call
from normlab.judge.record import Record
from normlab.report.tables import TextTable, markdown_table


@dataclass
class Scored:
    recipe: str
    learned: bool
    is_right: dict
    """By the share of the steps. A run that ended on a NaN before the call needed none."""
    would_stop: bool


def score(run):
    learned, steps = run.summary["outcome"] == "learned", run.config["steps"]
    calls = {at: early_call(Record(run, upto=int(at * steps))) for at in RIGHT if run.last_step > at * steps}
    is_right = {at: bool(call) and (call.outcome == "learned") == learned for at, call in calls.items()}
    would_stop = any(is_dead(run, upto=step) for step in range(10, run.last_step, 10))
    return Scored(run.config["recipe"], learned, is_right, would_stop)


def row(name, scores):
    called = [[one.is_right[at] for one in scores if at in one.is_right] for at in RIGHT]
    learned = sum(one.learned for one in scores)
    commoner = max(learned, len(scores) - learned)
    return [name, *(share(sum(calls), len(calls)) for calls in called), share(commoner, len(scores))]


def report(scores):
    recipes = sorted({one.recipe for one in scores})
    table = [
        row("All", scores),
        *(row(name, [one for one in scores if one.recipe == name]) for name in recipes),
    ]
    failed, learned = ([one.would_stop for one in scores if one.learned == end] for end in (False, True))
    return (
        markdown_table(TextTable("", ["Recipe", *(f"At {at:.0%}" for at in RIGHT), "Baseline"], table))
        + f"\n\nstop_dead=true would have stopped {sum(failed)} of the {len(failed)} runs that failed, "
        f"and {sum(learned)} of the {len(learned)} that learned."
    )


def main():
    arguments, scores = parse_arguments(__doc__, "results/runs/scorecard"), []
    for number, (text, settings) in enumerate(rows("early_call")):
        scores.append(score(train(arguments, text, settings, f"seed={100 + number}")))
        print(number + 1, settings, sep="  ", file=sys.stderr, flush=True)
    print(report(scores))


if __name__ == "__main__":
    main()
