"""Read run folders. Needs no torch."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from numpy.typing import NDArray

from normlab.errors import RunError
from normlab.runs import folder as names
from normlab.runs.releases import migrate
from normlab.runs.table import SUFFIX, Table

if TYPE_CHECKING:
    import pandas as pd

Measured = tuple[NDArray[np.int64], NDArray[Any]]


class Run:
    """One run: `config` and `summary` as plain dicts, `metrics` and `layers` as DataFrames.

    A snapshot: open the folder again to see what a live run has added.
    """

    is_log = False
    """Whether this is another tool's log, and no run folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.summary: dict[str, Any] = self._read_summary()
        if self.summary["status"] == "running" and not names.is_being_written(self.path):
            # The run may have ended between the two looks.
            self.summary = self._read_summary()
            if self.summary["status"] == "running":
                self.summary |= {"status": "interrupted", "steps_done": self.last_step}
        elif self.summary["status"] == "running":
            self.summary["steps_done"] = self.last_step
        self.config: dict[str, Any] = self._read_config()
        migrate(self.config, self.summary)

    def __repr__(self) -> str:
        return f"Run({self.name!r}, status={self.summary['status']}, outcome={self.summary['outcome']})"

    @property
    def name(self) -> str:
        return self.path.absolute().name

    @cached_property
    def tables(self) -> list[Table]:
        return [Table.open(path) for path in sorted((self.path / names.HISTORY).glob("*" + SUFFIX))]

    @property
    def last_step(self) -> int:
        """The last step that has a loss on record."""
        steps, _ = self.series("loss")
        return int(steps[-1]) if len(steps) else 0

    @property
    def layer_columns(self) -> list[str]:
        return [name for table in self.tables if table.layers is not None for name in table.columns]

    def series(self, column: str, after: int = 0) -> Measured:
        """The steps past `after` at which a column of `metrics` was measured, and its values."""
        return self._column(column, after, per_layer=False) or (np.empty(0, np.int64), np.empty(0))

    def grid(self, column: str, after: int = 0) -> Measured:
        """The steps past `after` at which a column of `layers` was measured, and values [steps, layers]."""
        return self._column(column, after, per_layer=True) or (np.empty(0, np.int64), np.empty((0, 0)))

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """One row per step, from 1. Columns that are measured now and then are NaN in between."""
        return _join([table for table in self.tables if table.layers is None], ["step"])

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """One row per step and layer; layer 0 is on the input side."""
        return _join([table for table in self.tables if table.layers is not None], ["step", "layer"])

    @property
    def checkpoints(self) -> dict[int, Path]:
        """The kept checkpoints by step, oldest first."""
        paths = (self.path / names.CHECKPOINTS).glob("step-*.pt")
        steps = {path.stem.removeprefix("step-"): path for path in paths}
        return dict(sorted((int(step), path) for step, path in steps.items() if step.isdigit()))

    def _column(self, column: str, after: int, per_layer: bool) -> Measured | None:
        for table in self.tables:
            if column in table.columns and (table.layers is not None) == per_layer:
                records = table.read(table.count_through(after) if after else 0)
                values = records["values"][..., table.columns.index(column)]
                return records["step"].copy(), values.astype(np.float64)
        return None

    def _read_summary(self) -> dict[str, Any]:
        path = self.path / names.SUMMARY
        try:
            summary = json.loads(path.read_text(encoding="utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError):
            raise RunError(f"{self.path} is not a run folder: it has no {names.SUMMARY}.") from None
        except (OSError, ValueError, RecursionError) as error:
            raise RunError(f"{path} cannot be read: {error}") from error
        if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
            raise RunError(f"{path} was not written by normlab: it has no format version.")
        if summary["format"] > names.FORMAT:
            raise RunError(f"{self.path} has format {summary['format']}; upgrade normlab to read it.")
        if missing := sorted({"status", "outcome", "findings", "steps_done"} - set(summary)):
            raise RunError(f"{path} is damaged: it lacks {', '.join(missing)}.")
        return summary

    def _read_config(self) -> dict[str, Any]:
        path = self.path / names.CONFIG
        try:
            config = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise RunError(f"{path} cannot be read: {error}") from error
        if not isinstance(config, dict):
            raise RunError(f"{path} is damaged: it holds no settings.")
        return config


def _join(tables: list[Table], keys: list[str]) -> "pd.DataFrame":
    import pandas as pd

    frames = []
    for table in tables:
        records, rows = table.read(), table.layers or 1
        values = records["values"].reshape(-1, len(table.columns)).astype(np.float64)
        frame = pd.DataFrame(values, columns=list(table.columns))
        if table.layers is not None:
            frame.insert(0, "layer", np.tile(np.arange(rows), len(records)))
        frame.insert(0, "step", np.repeat(records["step"], rows))
        frames.append(frame)
    if not frames:
        return pd.DataFrame({key: np.empty(0, np.int64) for key in keys})
    frames.sort(key=lambda frame: ("grad_norm" not in frame, -len(frame)))
    return reduce(lambda left, right: left.merge(right, on=keys, how="outer", sort=True), frames)


def _candidates(root: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(root, onerror=on_error, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
        elif names.SUMMARY in files or (names.CONFIG in files and names.HISTORY in folders):
            # A summary.json alone may be the user's own, with runs beside it.
            if names.HISTORY in folders:
                folders.clear()
            yield Path(parent)
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))


def survey(*roots: str | os.PathLike[str]) -> tuple[list[Run], list[str]]:
    """The runs in or below the folders, and a note for each folder that cannot be read as one."""
    runs, notes, seen = [], [], set()

    def unreadable(error: OSError, path: Path | None = None) -> None:
        notes.append(f"{error.filename or path} cannot be read: {error.strerror}.")

    for root in (Path(root).expanduser() for root in roots):
        if not root.is_dir():
            raise RunError(f"{root} is not a folder.")
        for path in _candidates(root, unreadable):
            if path.resolve() in seen:
                continue
            seen.add(path.resolve())
            try:
                run = Run(path)
                _ = run.tables
                runs.append(run)
            except RunError as error:
                notes.append(str(error))
            except OSError as error:
                unreadable(error, path)
    return runs, notes


def load_runs(*folders: str | os.PathLike[str]) -> list[Run]:
    """All runs in or below the folders, by name. A damaged folder is skipped with a warning."""
    runs, notes = survey(*(folders or ("results/runs",)))
    for note in notes:
        warnings.warn(f"Skipped: {note}", stacklevel=2)
    return runs
