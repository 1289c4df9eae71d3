"""What a comparison says beside its tables: why it may be unfair, and how failures were counted."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations

from normlab.comparisons import factors
from normlab.comparisons.differences import BUDGET_KEYS, task_keys
from normlab.comparisons.factors import CODE, TEXT, Settings, frozen, order, shown
from normlab.comparisons.groups import Group, ending, split
from normlab.comparisons.rates import RATE
from normlab.config import METHOD_GROUPS
from normlab.judge.formatting import count
from normlab.judge.record import Record, number
from normlab.runs import Run


def unfairness(runs: Sequence[Run], table: Sequence[Settings]) -> Iterator[str]:
    def spread(keys: Iterable[str]) -> str:
        values = {key: sorted({frozen(row[key]) for row in table if key in row}, key=order) for key in keys}
        return "; ".join(
            f"{key} {', '.join(map(shown, seen))}" for key, seen in values.items() if len(seen) > 1
        )

    if tasks := spread(task_keys(table)):
        yield f"The runs differ in data or task ({tasks}), so their losses are not comparable."
    elif len({round(floor, 6) for run in runs if (floor := number(run.summary.get("floor_loss")))}) > 1:
        yield "The runs differ in their floors, so they were not scored on the same data."
    # A user's own loop has no planned length.
    lengths = {
        run.summary["steps_done"] for run in runs if "steps" not in run.config and ending(run) != "diverged"
    }
    if budgets := spread(BUDGET_KEYS):
        yield f"The runs differ in budget ({budgets})."
    elif len(lengths) > 1:
        yield f"The runs differ in budget (steps {', '.join(map(str, sorted(lengths)))})."
    thresholds = [{k: v for k, v in run.config.items() if str(k).startswith("judge.")} for run in runs]
    if judged := [key for key in dict.fromkeys(chain(*thresholds)) if factors.varies(thresholds, key)]:
        yield (
            f"The runs were judged by different thresholds ({', '.join(judged)}), so their outcomes "
            "are not comparable."
        )


def code_warnings(runs: Sequence[Run], table: Sequence[Settings], pooled: bool) -> Iterator[str]:
    """A user's own method beside a shipped one is no difference in code; two versions of either are."""
    coded = [settings for settings in table if CODE in settings]
    versions = {run.summary["numerics"] for run in runs if "numerics" in run.summary}
    if len(versions) > 1 or not factors.follows(coded, CODE, METHOD_GROUPS):
        codes = ", ".join(sorted({str(settings[CODE]) for settings in coded}))
        remedy = "They are pooled as asked" if pooled else "`normlab compare --pool-code` pools their seeds"
        yield f"The runs differ in the code that made them (code {codes}). {remedy}."


def confounds(groups: list[Group], keys: list[str]) -> Iterator[str]:
    table = [group.settings for group in groups]
    for one, other in combinations([key for key in keys if key != factors.SOURCE], 2):
        together = factors.follows(table, one, [other]) and factors.follows(table, other, [one])
        if together and other.partition(".")[0] != one and {one, other} != {"data", TEXT}:
            yield f"{one} and {other} change together, so a difference may be due to either."
    if RATE in keys and len(keys) > 2:
        methods = split(groups, [key for key in keys if key != RATE])
        if all(len(tried) == 1 for tried in methods):
            yield "Each group ran at a single rate, and the rates differ, so a difference may be due to the rate."


def log_notes(runs: Sequence[Run], metric: str) -> Iterator[str]:
    logs = [run for run in runs if run.is_log]
    if logs and len(runs) > 1:
        yield "A log is a single run, so a difference from it may be chance, or come from other data or another loss."
    if metric != "val_loss" and any(run.summary["val_loss"] is not None for run in logs):
        yield "Only some logs have a validation loss, so training losses are compared, which overfitting lowers."
    if policies := [run.name for run in logs if not Record(run).loss_should_fall]:
        yield f"A policy's training loss says nothing of how good it is, and is left out: {', '.join(policies)}."


def counting_notes(groups: list[Group]) -> Iterator[str]:
    if any(0 < len(group.losses) < len(group.runs) for group in groups):
        yield "Diverged, crashed and unfinished runs are counted, but are left out of the mean loss."
    if stopped := sum(run.summary["status"] == "stopped" for group in groups for run in group.runs):
        yield (
            f"{count(stopped, 'run')} stopped early as dead. For a stalled one, the table uses the loss "
            "at the step where it stopped."
        )
