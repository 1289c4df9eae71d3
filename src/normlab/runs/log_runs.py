"""One sheet for each run in a log, with one column for each thing that was measured."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normlab.runs import log_columns
from normlab.runs.log_columns import RUN_SEPARATOR, ColumnChoice
from normlab.runs.log_sheet import Rows, Sheet, SheetColumn, joined

_KEYS = {"key", "metric", "metric name", "tag", "name", "variable"}
_VALUES = {"value", "metric value", "val", "scalar", "y"}
# A chart exported from W&B adds each line's range.
_RANGES = ("__MIN", "__MAX")
_MOST_LABELS = 1000
_WITHIN_A_RUN = re.compile("step|iter|epoch|micro|accum|batch$|batch.id|rank|update", re.IGNORECASE)


def runs_of(sheet: Sheet, choice: ColumnChoice) -> list[Sheet]:
    return [run for part in _by_header(_by_split(_by_key(sheet)), choice) for run in _by_label(part, choice)]


def _by_key(sheet: Sheet) -> Sheet:
    """In `key,value,step` the rows name the columns."""
    key = next((name for name in sheet.texts if log_columns.plain(name) in _KEYS), None)
    value = next((name for name in sheet.numbers if log_columns.plain(name) in _VALUES), None)
    if key is None or value is None or any(map(log_columns.is_a_loss, sheet.numbers)):
        return sheet
    return _spread(sheet, key, [value], "{label}")


def _by_split(sheet: Sheet) -> Sheet:
    """In `step,split,loss` they say whose loss it is."""
    for name, (rows, labels) in sheet.texts.items():
        kinds = set(labels)
        held_out = {label for label in kinds if label.lower() in log_columns.HELD_OUT}
        if held_out and any(label.lower() in log_columns.SPLITS for label in kinds - held_out or kinds):
            # Any other label, such as "warmup", is training too.
            splits = np.array([label if label in held_out else "train" for label in labels], object)
            relabelled = replace(sheet, texts=sheet.texts | {name: SheetColumn(rows, splits)})
            return _spread(
                relabelled, name, list(filter(log_columns.is_a_loss, sheet.numbers)), "{label}/{name}"
            )
    return sheet


def _spread(sheet: Sheet, key: str, names: list[str], template: str) -> Sheet:
    numbers, texts = dict(sheet.numbers), dict(sheet.texts)
    labels = texts.pop(key)
    groups = list(_groups(labels))
    for columns in (numbers, texts):
        for name in (name for name in names if name in columns):
            column = columns.pop(name)
            for label, rows in groups:
                new = template.format(label=label, name=name)
                part = column.where(np.isin(column.rows, rows))
                columns[new] = joined([columns[new], part]) if new in columns else part
            if len((rest := column.where(~np.isin(column.rows, labels.rows))).rows):
                columns[name] = rest
    return replace(sheet, numbers=numbers, texts=texts)


def _groups(labels: SheetColumn) -> Iterator[tuple[str, Rows]]:
    codes: dict[str | float, int] = {}
    coded = np.array([codes.setdefault(label, len(codes)) for label in labels.values.tolist()], np.int64)
    parts = np.split(labels.rows[np.argsort(coded, kind="stable")], np.cumsum(np.bincount(coded))[:-1])
    return zip((label if isinstance(label, str) else f"{label:.12g}" for label in codes), parts, strict=False)


def _by_header(sheet: Sheet, choice: ColumnChoice) -> list[Sheet]:
    """A chart exported from W&B names its columns "run - metric". "loss - train" and "time - s" name no run."""
    parts = {name: name.rpartition(RUN_SEPARATOR) for name in sheet.numbers if not name.endswith(_RANGES)}
    runs = dict.fromkeys(
        run
        for name, (run, _, metric) in parts.items()
        if run
        and run.lower() not in log_columns.SPLITS
        and (
            log_columns.is_a_loss(metric)
            or metric == choice.loss
            or (name == choice.loss and "Step" in parts)
        )
    )

    def own(columns: dict[str, SheetColumn], run: str) -> dict[str, SheetColumn]:
        shared = {name: columns[name] for name in parts if name in columns and not parts[name][0]}
        named = {parts[name][2]: columns[name] for name in parts if name in columns and parts[name][0] == run}
        return shared | named

    return [
        replace(
            sheet,
            numbers=own(sheet.numbers, run),
            texts=own(sheet.texts, run),
            name=run,
            prefix=run + RUN_SEPARATOR,
            shares_its_steps=True,
        )
        for run in runs
    ] or [sheet]


def _by_label(sheet: Sheet, choice: ColumnChoice) -> list[Sheet]:
    """A column tells runs apart if it is named so, or if each of its values goes through the same steps anew."""
    losses = [
        sheet.numbers[name] for name in sheet.numbers if name == choice.loss or log_columns.is_a_loss(name)
    ]
    counters = [choice.step] if choice.step in sheet.numbers else log_columns.step_columns(sheet.numbers)
    rows = max((column.rows for column in losses), key=len, default=np.empty(0, np.int64))
    steps = next((at for name in counters if np.isfinite(at := sheet.numbers[name].at(rows)).any()), None)
    repeats = steps is not None and len(np.unique(steps)) < 0.9 * len(steps)
    for name in sorted(sheet.numbers, key=lambda name: not log_columns.names_runs(name)):
        is_named = log_columns.names_runs(name)
        if (
            not (is_named or repeats)
            or name in counters
            or _WITHIN_A_RUN.search(name)
            or log_columns.is_a_loss(name)
        ):
            continue
        numbers = sheet.numbers[name].where(np.isfinite(sheet.numbers[name].values))
        labels = joined([numbers, sheet.texts[name]]) if name in sheet.texts else numbers
        if not 1 < len(set(labels.values.tolist())) <= _MOST_LABELS:
            continue
        groups = list(_groups(labels))
        if not is_named:
            assert steps is not None
            own = [steps[np.isin(rows, members)] for _, members in groups]
            if sum(map(len, own)) < len(rows) or any(len(np.unique(s)) < 2 or s[0] != steps[0] for s in own):
                continue
        unlabelled = np.setdiff1d(np.concatenate([column.rows for column in losses] or [rows]), labels.rows)
        groups += [("unnamed", unlabelled)] * bool(len(unlabelled))
        titles = [label if name in sheet.texts else f"{name}={label}" for label, _ in groups]
        return [
            run
            for title, (_, members) in zip(titles, groups, strict=True)
            for run in _by_label(
                sheet.only(members, name=" ".join(filter(None, [sheet.name, title]))), choice
            )
        ]
    return [sheet]
