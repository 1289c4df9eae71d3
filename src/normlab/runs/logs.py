"""Another tool's log as a Run: its curves, with no layers and no floor. Nothing is ever written."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from normlab.errors import DataError, RunError
from normlab.reading.text import TextFile
from normlab.runs import folder, log_columns
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.log_curves import Curves, NoLoss
from normlab.runs.log_events import event_files, is_mlflow_run
from normlab.runs.log_formats import read_sheet
from normlab.runs.log_runs import runs_of
from normlab.runs.log_sheet import Sheet
from normlab.runs.reader import Run, Samples
from normlab.runs.summary import UNMEASURED

if TYPE_CHECKING:
    import pandas as pd

_STATE = "trainer_state.json"
# In a folder, files of these kinds are tried in turn. A file that the user names may have any extension.
_TABLES, _OTHERS = (".csv", ".tsv"), ((".jsonl", ".ndjson"), (".log", ".out", ".txt"))
_LINES_TRIED = 5000
# Such a file or folder is named after the folder around it.
_USUAL_NAMES = re.compile(r"trainer_(state|log)|metrics|checkpoint-\d+|.*tfevents.*")


class LogRun(Run):
    """`summary` has no outcome yet: `normlab.load_runs` judges it."""

    is_log = True

    def __init__(self, path: Path, name: str, sheet: Sheet, choice: ColumnChoice) -> None:
        curves = Curves(path, sheet, choice)
        self.path, self._series, self.tables = path, curves.series, []
        self.label = name
        """What --run calls it."""
        self.place = curves.timeline.place
        planned = None if curves.timeline.is_renumbered else sheet.planned_steps
        self.config = {"name": name} | ({"steps": planned} if planned else {})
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
            "written_by": curves.written_by,
            "log_end": curves.end,
            "columns": {role: sheet.prefix * (role != "step") + name for role, name in curves.names.items()},
            "notes": curves.notes,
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
        return pd.DataFrame(columns).sort_index().rename_axis("step").reset_index()

    def _column(self, column: str, after: int, per_layer: bool) -> Samples | None:
        if per_layer or column not in self._series:
            return None
        steps, values = self._series[column]
        start = np.searchsorted(steps, after, "right") if after else 0
        return steps[start:].copy(), values[start:].copy()


@np.errstate(all="ignore")
def read_log(path: Path, choice: ColumnChoice) -> list[LogRun]:
    """The runs in a file, in a folder of events or in a run's folder of MLflow."""
    sheets, whole = runs_of(_read(path, choice), choice), path.absolute()
    parts = [
        *(parent.name for parent in reversed(whole.parents)),
        whole.stem if path.is_file() else whole.name,
    ]
    name = next((part for part in reversed(parts) if part and not _USUAL_NAMES.fullmatch(part)), "log")
    runs, faults = [], []
    for sheet in (sheet for sheet in sheets if choice.run in (None, sheet.name or name)):
        try:
            runs.append(LogRun(path, sheet.name or name, sheet, choice))
        except NoLoss as fault:
            faults.append((sheet.name, fault))
    if faults and not runs:
        raise faults[0][1]
    if faults and not choice.loss:
        runs[0].summary["notes"] += [f"The run {name!r} in the same log has no loss." for name, _ in faults]
    return runs


def _read(path: Path, choice: ColumnChoice, most_lines: int | None = None) -> Sheet:
    try:
        return read_sheet(path, choice, most_lines)
    except DataError as error:
        raise RunError(str(error)) from None
    except (OSError, RecursionError) as error:
        raise RunError(f"{path} cannot be read: {error}") from None


def find_logs(root: Path, choice: ColumnChoice) -> list[Path]:
    """The logs in or below a folder. A run that was logged in several formats is found once."""
    found: list[Path] = []
    beside: list[Path] = []
    for parent, folders, files in os.walk(root):
        here = Path(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        checkpoints = [name for name in folders if re.fullmatch(r"checkpoint-\d+", name)]
        checkpoints.sort(key=lambda name: int(name.removeprefix("checkpoint-")))
        states = [state for name in (*checkpoints, "") if (state := here / name / _STATE).is_file()]
        own_folders: list[str] = []
        if states:
            # The folder's own state may be left from before a resume. The longer history is the later one.
            found.append(max(states[-2:], key=lambda state: state.stat().st_size))
            own_folders = [*checkpoints, "runs"]
        elif is_mlflow_run(here):
            found.append(here)
            own_folders = list(folders)
        elif events := event_files(here):
            found.append(here)
            own_folders = [file.relative_to(here).parts[0] for _, file in events]
        else:
            for suffixes in (_TABLES, *_OTHERS):
                paths = [here / name for name in sorted(files) if name.lower().endswith(suffixes)]
                if logs := [path for path in paths if _has_a_loss(path, choice)]:
                    found += logs
                    beside += logs if len(logs) == 1 and suffixes != _TABLES else []
                    break
        folders[:] = [name for name in folders if name not in own_folders]
    # What a script printed, and the one log below it, tell of the same run.
    return [log for log in found if log not in beside or sum(log.parent in one.parents for one in found) != 2]


def _has_a_loss(path: Path, choice: ColumnChoice) -> bool:
    try:
        sheets = runs_of(_read(path, choice, _LINES_TRIED), choice)
    except RunError:
        # Reading it again reports the fault, so that a damaged log is not passed over in silence.
        with suppress(DataError):
            return "loss" in next(TextFile(path, errors="replace").lines(), "").lower()
        return False
    # Any text may mention a loss once or twice.
    return any(
        len(column.rows) > 2 * sheet.is_printed
        for sheet in sheets
        for name, column in sheet.numbers.items()
        if choice.loss in (name, sheet.prefix + name) or log_columns.is_a_loss(name)
    )
