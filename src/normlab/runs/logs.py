"""Another tool's log as a Run: its curves, with no layers and no floor. Nothing is ever written."""

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from normlab.errors import RunError
from normlab.runs import folder, log_columns, log_formats
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.log_formats import Logged, RawLog
from normlab.runs.reader import Run, Samples
from normlab.runs.summary import UNMEASURED

if TYPE_CHECKING:
    import pandas as pd

_STATE = "trainer_state.json"
_TABLE_SUFFIXES = (".csv", ".tsv")
# Such a file or folder is named after the folder around it.
_USUAL_NAMES = re.compile(r"trainer_state|metrics|checkpoint-\d+|.*tfevents.*")
_MOST_LISTED = 30


class LogRun(Run):
    """`summary` has no outcome yet: `normlab.load_runs` judges it."""

    is_log = True

    def __init__(self, path: Path, name: str, raw: RawLog, columns: list[str], choice: ColumnChoice) -> None:
        curves = _Curves(path, raw, columns, choice)
        self.path, self._series, self.tables = path, curves.series, []
        self.config = {"name": name} | ({"steps": raw.planned_steps} if raw.planned_steps else {})
        last_validation = self.series("val_loss")[1][-1:]
        self.summary = {
            **UNMEASURED,
            "format": folder.FORMAT,
            "status": "finished",
            "outcome": "undecided",
            "findings": [],
            "steps_done": self.last_step,
            "val_loss": next((x for x in last_validation.tolist() if np.isfinite(x)), None),
            "source": "log",
            "log_format": raw.format,
            "columns": curves.names,
            "notes": list(dict.fromkeys([*raw.notes, *curves.notes])),
        }

    @property
    def name(self) -> str:
        return str(self.config["name"])

    @property
    def last_step(self) -> int:
        return int(self._series["loss"][0][-1])

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """One row for each step at which anything was logged, numbered as in the log."""
        import pandas as pd

        columns = {name: pd.Series(values, steps) for name, (steps, values) in self._series.items()}
        return pd.DataFrame(columns).rename_axis("step").reset_index()

    def _column(self, column: str, after: int, per_layer: bool) -> Samples | None:
        if per_layer or column not in self._series:
            return None
        steps, values = self._series[column]
        start = np.searchsorted(steps, after, "right") if after else 0
        return steps[start:].copy(), values[start:].copy()


class _Curves:
    """Chooses the columns, and puts each in the order of its steps."""

    def __init__(self, path: Path, raw: RawLog, columns: list[str], choice: ColumnChoice) -> None:
        self._path, self._columns, self._read = path, columns, cache(raw.read)
        self.names: dict[str, str] = {}
        self.notes: list[str] = []
        for role, column in vars(choice).items():
            if column is not None and column not in columns:
                raise self._error(f"has no column {column!r}. Its columns are", columns, role)
        loss = choice.loss or self._loss()
        if raw.format != log_formats.TENSORBOARD:
            self.names["step"] = choice.step or self._step(loss)
        elif choice.step:
            raise RunError(f"{path} holds TensorBoard events, which carry their own steps. Leave out --step.")
        rates, norms = log_columns.rate_columns(columns), log_columns.gradient_columns(columns)
        chosen = {
            "loss": loss,
            "val_loss": choice.val_loss or self._validation_loss(loss),
            # Of several parameter groups the fastest counts, so that a rate of 0 holds for all of them.
            "lr": max(rates, key=lambda rate: np.nanmax(self._read(rate)[1], initial=0), default=None),
            "grad_norm": norms[0] if len(norms) == 1 else None,
        }
        self.names |= {role: column for role, column in chosen.items() if column is not None}
        self.series = {role: self._by_step(column) for role, column in chosen.items() if column is not None}
        if not len(self.series["loss"][0]):
            raise RunError(f"{path} has no value in its column {loss!r}.")

    def _loss(self) -> str:
        candidates = self._longer(log_columns.loss_columns(self._columns))
        if not candidates:
            raise self._error(
                "has no column that is named like a training loss. It has", self._columns, "loss"
            )
        if len(best := log_columns.plainest(candidates)) > 1:
            raise self._error("has several columns that could be the loss:", best, "loss")
        return best[0]

    def _validation_loss(self, loss: str) -> str | None:
        candidates = [
            name for name in log_columns.loss_columns(self._columns, validation=True) if name != loss
        ]
        best = log_columns.plainest(self._longer(candidates), like=loss)
        if len(best) > 1:
            listed = _listed(best)
            self.notes.append(f"No validation loss was read, as it could be {listed}. {_how('val_loss')}")
        return best[0] if len(best) == 1 else None

    def _step(self, loss: str) -> str:
        rows = self._read(loss)[0]
        for column in log_columns.step_columns(self._columns):
            # A counter that was logged apart from the loss cannot place it.
            if 2 * np.isin(rows, self._read(column)[0]).sum() >= len(rows):
                if "epoch" in column.lower():
                    self.notes.append("The log counts epochs, so each step named here is an epoch.")
                return column
        raise self._error("has no column that is named like a step. It has", self._columns, "step")

    def _longer(self, columns: list[str]) -> list[str]:
        """Without those that hold one value beside a curve, as the Trainer's closing train_loss does."""
        lengths = {column: len(self._read(column)[0]) for column in columns}
        return [column for column in columns if lengths[column] >= min(max(lengths.values()), 2)]

    def _by_step(self, column: str) -> Logged:
        steps, values = self._read(column)
        if "step" in self.names:
            rows, counts = self._read(self.names["step"])
            placed = np.isin(steps, rows[~np.isnan(counts)])
            counts, values = counts[np.searchsorted(rows, steps[placed])], values[placed]
            if not ((counts == counts.round()) & (counts >= 0) & (counts < 2**63)).all():
                problem = f"has values in {self.names['step']!r} that are not step numbers. Its columns are"
                raise self._error(problem, self._columns, "step")
            steps = counts.astype(np.int64)
            # Some programs write NaN where nothing was logged. A run does not recover from most of its steps.
            gaps = np.isnan(values)
            if 2 * (gaps[:-1] & ~gaps[1:]).sum() >= max((~gaps).sum(), 4):
                steps, values = steps[~gaps], values[~gaps]
        if (back := np.flatnonzero(np.diff(steps) < 0)).size:
            order = np.argsort(steps, kind="stable")
            if np.diff(steps[order]).all():
                return steps[order], values[order]
            if column == self.names["loss"]:
                self.notes.append(
                    f"The log goes back from step {steps[back[0]]} to step {steps[back[0] + 1]}, as it does "
                    "after a resume. What was logged later replaces what was logged earlier."
                )
        kept = np.ones(len(steps), bool)
        kept[:-1] = steps[:-1] < np.minimum.accumulate(steps[::-1])[::-1][1:]
        return steps[kept], values[kept]

    def _error(self, problem: str, columns: list[str], role: str) -> RunError:
        return RunError(f"{self._path} {problem} {_listed(columns) or 'none'}. {_how(role)}")


def _listed(columns: list[str]) -> str:
    return ", ".join(map(repr, columns[:_MOST_LISTED])) + ", ..." * (len(columns) > _MOST_LISTED)


def _how(role: str) -> str:
    return f"Choose one with --{role.replace('_', '-')} NAME ({role}= in load_runs)."


def read_log(path: Path, choice: ColumnChoice) -> list[LogRun]:
    """The run in a file or in a folder of events. A chart exported from W&B may hold several."""
    raw = _read(path)
    runs = log_columns.split_by_run(raw.columns)
    if len(runs) > 1:
        named = {column for column in vars(choice).values() if column}
        runs = {
            run: columns
            for run, columns in runs.items()
            if named <= set(columns) and (choice.loss or log_columns.loss_columns(columns))
        } or {"": raw.columns}
    whole = path.absolute()
    parts = [
        *(parent.name for parent in reversed(whole.parents)),
        whole.stem if path.is_file() else whole.name,
    ]
    name = next((part for part in reversed(parts) if part and not _USUAL_NAMES.fullmatch(part)), "log")
    return [LogRun(path, run or name, raw, columns, choice) for run, columns in runs.items()]


def _read(path: Path, **options: Any) -> RawLog:
    try:
        if path.is_dir() or path.match(log_formats.EVENT_FILES):
            return log_formats.read_events(path)
        if path.suffix.lower() == ".json":
            return log_formats.read_trainer_state(path)
        if path.suffix.lower() in _TABLE_SUFFIXES:
            return log_formats.read_table(path, **options)
    except UnicodeDecodeError:
        raise RunError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except Warning:
        raise RunError(f"{path} has rows with more cells than its header.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise RunError(f"{path} cannot be read: {str(error).strip()}") from error
    raise RunError(
        f"{path} is neither a run's folder nor a log. A log is a Trainer's {_STATE}, "
        "TensorBoard's events, or a .csv or .tsv file."
    )


def find_logs(root: Path, choice: ColumnChoice) -> Iterator[Path]:
    """The logs in or below a folder. A run that was logged in several formats is found once."""
    for parent, folders, files in os.walk(root):
        here = Path(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        checkpoints = [name for name in folders if re.fullmatch(r"checkpoint-\d+", name)]
        checkpoints.sort(key=lambda name: int(name.removeprefix("checkpoint-")))
        states = [state for name in (*checkpoints, "") if (state := here / name / _STATE).is_file()]
        own_folders: tuple[str, ...] = ()
        if states:
            # The folder's own state may be left from before a resume. The longer history is the later one.
            yield max(states[-2:], key=lambda state: state.stat().st_size)
            own_folders = (*checkpoints, "runs")
        elif events := log_formats.event_files(here):
            yield here
            own_folders = tuple(prefix.rstrip("/") for prefix, _ in events)
        else:
            tables = [here / name for name in sorted(files) if name.lower().endswith(_TABLE_SUFFIXES)]
            yield from (table for table in tables if _has_a_loss(table, choice))
        folders[:] = [name for name in folders if name not in own_folders]


def _has_a_loss(table: Path, choice: ColumnChoice) -> bool:
    try:
        columns = _read(table, header_only=True).columns
    except RunError:
        return False
    return choice.loss in columns or bool(log_columns.loss_columns(columns))
