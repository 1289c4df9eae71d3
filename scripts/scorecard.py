"""How often the early call agrees with the end of the run. Prints Markdown.

    python scripts/scorecard.py [TEXT_FILE ...]

The runs are listed in scripts/runs/early_call.txt. None of them played a part in fitting the call.
One baseline says that a run will learn if its loss is under the floor already. The other names the commonest outcome.
"""

import sys
from collections import Counter
from dataclasses import dataclass

from small_runs import parse_arguments, rows, share, train

from normlab.judge import is_dead
from normlab.judge.early_call import RELIABILITY, early_call
from normlab.judge.record import Record
from normlab.report.tables import TextTable, markdown_table

NEAR = 0.1


@dataclass
class Scored:
    settings: str
    recipe: str
    end: str
    lead: float | None
    """By how many nats the final loss beat the margin."""
    calls: dict
    is_under_floor: dict
    would_stop: bool

    def is_right(self, at):
        """No call counts as a miss."""
        return self.calls[at] is not None and self.calls[at].outcome == self.end

    def floor_is_right(self, at):
        """This baseline need not tell a stall from a divergence."""
        return self.is_under_floor[at] == (self.end == "learned")

    @property
    def is_near(self):
        return self.lead is not None and abs(self.lead) < NEAR


def score(settings, run):
    summary, steps = run.summary, run.config["steps"]
    loss = summary["val_loss"]
    lead = None if loss is None else summary["floor_loss"] - loss - run.config["judge.margin"]
    # A run that ended on a NaN before the call needed none.
    records = {at: Record(run, upto=int(at * steps)) for at in RELIABILITY if run.last_step > at * steps}
    calls = {at: early_call(record) for at, record in records.items()}
    is_under_floor = {at: (record.gap() or 0) < 0 for at, record in records.items()}
    would_stop = any(is_dead(run, upto=step) for step in range(10, run.last_step, 10))
    return Scored(settings, run.config["recipe"], summary["outcome"], lead, calls, is_under_floor, would_stop)


def beside_the_baselines(name, scores):
    def counted(is_right):
        return [
            share(is_right([one for one in scores if at in one.calls], at), made[at]) for at in RELIABILITY
        ]

    made = {at: sum(at in one.calls for one in scores) for at in RELIABILITY}
    callers = {
        "The early call": lambda some, at: sum(one.is_right(at) for one in some),
        "Under the floor yet?": lambda some, at: sum(one.floor_is_right(at) for one in some),
        "The commonest outcome": lambda some, at: max(Counter(one.end for one in some).values(), default=0),
    }
    return [[name, caller, *counted(is_right)] for caller, is_right in callers.items()]


def report(scores):
    shares = [f"At {at:.0%}" for at in RELIABILITY]
    sets = {"All": scores} | {
        recipe: [one for one in scores if one.recipe == recipe]
        for recipe in sorted({one.recipe for one in scores})
    }
    compared = [row for name, some in sets.items() for row in beside_the_baselines(name, some)]
    groups = {
        "Clear calls": lambda one, at: one.calls[at] and not one.calls[at].is_close,
        "Close calls": lambda one, at: one.calls[at] and one.calls[at].is_close,
        f"Runs that ended within {NEAR} nats of the margin": lambda one, at: one.is_near,
        **{
            f"Runs that {end}": lambda one, at, end=end: one.end == end
            for end in ("learned", "stalled", "diverged")
        },
    }
    table = []
    for name, holds in groups.items():
        chosen = {at: [one for one in scores if at in one.calls and holds(one, at)] for at in RELIABILITY}
        table.append(
            [name, *(share(sum(one.is_right(at) for one in some), len(some)) for at, some in chosen.items())]
        )
    misses = [
        [
            one.settings,
            one.calls[0.25].words if one.calls[0.25] else "no call",
            one.end,
            f"{one.lead or 0:+.2f}",
        ]
        for one in scores
        if 0.25 in one.calls and not one.is_right(0.25)
    ]
    stopped = [one.end for one in scores if one.would_stop]
    failed = sum(one.end != "learned" for one in scores)
    tables = [
        TextTable("", ["Recipe", "Right calls of", *shares], compared),
        TextTable("", ["Right calls", *shares], table),
        TextTable("", ["Miss at 25%", "Call", "End", "Nats past the margin"], misses),
    ]
    stopping = (
        f"stop_dead=true would have stopped {len(stopped) - stopped.count('learned')} of the {failed} runs that "
        f"failed, and {stopped.count('learned')} of the {len(scores) - failed} that learned."
    )
    return "\n\n".join([*(markdown_table(table) for table in tables if table.rows), stopping])


def main():
    arguments, scores = parse_arguments(__doc__, "results/runs/scorecard"), []
    for number, (text, settings) in enumerate(rows("early_call")):
        scores.append(score(settings, train(arguments, text, settings, f"seed={100 + number}")))
        print(number + 1, settings, scores[-1].end, sep="  ", file=sys.stderr, flush=True)
    print(report(scores))


if __name__ == "__main__":
    main()
