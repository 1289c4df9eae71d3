"""Plant faults in small runs, and score `normlab explain` on them. Prints Markdown.

    python scripts/faults.py [TEXT_FILE ...]

Each fault is trained, explained, and trained again with the first suggestion. The baselines always name the commonest
cause of the set, and always divide the rate by 3. scripts/runs/ lists the faults, each with its true cause, and the
healthy runs.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

from small_runs import parse_arguments, rows, train, train_as_typed

from normlab.judge import explain
from normlab.report.tables import TextTable, markdown_table

HELD_OUT = {"faults_held_out": "Held-out faults", "stalls_held_out": "Held-out stalls"}
KNOWN = {"faults_known": "Known faults", "stalls_known": "Known stalls"}
# In nats. A smaller change counts as neither lower nor higher.
NOISE = 0.02


@dataclass
class Scored:
    settings: str
    recipe: str
    truth: tuple[str, str] | None
    """The cause and the setting at fault. A method that stalls has no planted cause."""
    named: str
    is_right: bool
    suggestion: str
    before: float
    after: float
    at_a_third: float


def gap(run):
    """The validation loss minus the floor, which a change of the masking moves too. A NaN is the worst loss."""
    loss = run.summary["val_loss"]
    return float("inf") if loss is None else loss - run.summary["floor_loss"]


def score(arguments, text, settings, *truth):
    run = train(arguments, text, settings)
    told = explain(run)
    if not truth and told.outcome == "learned":
        print(f"Not scored, since it learns: {settings}\n")
        return None
    cause, first = told.cause, told.suggestions[0].command if told.suggestions else None
    # Where the fault is one setting, the explanation must also point at that setting.
    is_right = bool(cause and truth) and cause.kind == truth[0] and truth[1] in ("-", cause.setting)
    mended = train_as_typed(first) if first else run
    slower = train(arguments, text, settings, f"lr={run.config['lr'] / 3:.3g}")
    named = " ".join(filter(None, [cause.kind, cause.setting])) if cause else "nothing"
    suggestion = told.suggestions[0].title if first else "none"
    gaps = map(gap, (run, mended, slower))
    return Scored(settings, run.config["recipe"], truth or None, named, is_right, suggestion, *gaps)


def totals(name, scores):
    causes = Counter(one.truth for one in scores if one.truth)
    # The commonest kind counts where any setting would do, so that the baseline is held to no more than the rules.
    guessed = max((causes[truth] + causes[truth[0], "-"] * (truth[1] != "-") for truth in causes), default=0)
    named = [sum(one.is_right for one in scores), guessed]
    moved = [
        sum(one.after < one.before - NOISE for one in scores),
        sum(one.at_a_third < one.before - NOISE for one in scores),
        sum(one.after > one.before + NOISE for one in scores),
        sum(one.at_a_third > one.before + NOISE for one in scores),
    ]
    return [name, str(len(scores)), *(map(str, named) if causes else "--"), *map(str, moved)]


def by_recipe(name, scores):
    recipes = sorted({one.recipe for one in scores})
    return [
        totals(f"{name}, {recipe}", [one for one in scores if one.recipe == recipe]) for recipe in recipes
    ]


def main():
    arguments, suites = parse_arguments(__doc__, "results/runs/faults"), defaultdict(list)
    for file in HELD_OUT | KNOWN:
        for row in rows(file):
            if scored := score(arguments, *row):
                suites[file].append(scored)
                print(*vars(scored).values(), sep="  ", file=sys.stderr, flush=True)
    summary = [row for file, name in HELD_OUT.items() for row in by_recipe(name, suites[file])]
    summary.append(totals("All held-out faults", suites["faults_held_out"]))
    summary += [row for file, name in KNOWN.items() for row in by_recipe(name, suites[file])]
    details = [
        [
            one.settings,
            one.named + " (wrong)" * bool(one.truth and not one.is_right),
            one.suggestion,
            *(f"{loss:.3g}" for loss in (one.before, one.after, one.at_a_third)),
        ]
        for scores in suites.values()
        for one in scores
    ]
    columns = ["Cause named", "by the baseline", "Loss lowered", "by lr / 3", "Loss raised", "by lr / 3"]
    losses = ["Loss minus floor", "With the suggestion", "With lr / 3"]
    tables = [
        TextTable("", ["Set and recipe", "Runs", *columns], summary),
        TextTable("", ["Settings", "Named", "First suggestion", *losses], details),
    ]
    print(*map(markdown_table, tables), "", sep="\n\n", end="")
    report_healthy([train(arguments, text, settings) for text, settings in rows("healthy")])


def report_healthy(runs):
    for recipe in sorted({run.config["recipe"] for run in runs}):
        told = [explain(run) for run in runs if run.config["recipe"] == recipe]
        alarms = [one for one in told if one.cause or one.events]
        learned = sum(one.outcome == "learned" for one in told)
        print(
            f"Of {len(told)} healthy runs under recipe={recipe}, {learned} learned, and {len(alarms)} got an event "
            "or a cause."
        )
        for one in alarms:
            print(f"- {one.name}: {one.headline}")


if __name__ == "__main__":
    main()
