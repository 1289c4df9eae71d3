"""Open whatever a user names: run folders, which hold their verdict, and logs, which are judged here."""

import os
import warnings
from collections import Counter
from pathlib import Path

from normlab import runs as records
from normlab.errors import RunError
from normlab.judge.outcome import judge
from normlab.runs import Run
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.logs import LogRun, find_logs, read_log


def survey(
    *paths: str | os.PathLike[str], columns: ColumnChoice | None = None
) -> tuple[list[Run], list[str]]:
    """The runs at the paths, and a note for each that cannot be read.

    A folder is searched for logs only if it holds no run of normlab's, whose exports are no runs.
    """
    choice, roots = columns or ColumnChoice(), [Path(path).expanduser() for path in paths]
    if missing := [root for root in roots if not root.exists()]:
        raise RunError(f"{missing[0]} is not a folder or a file.")
    runs, notes = records.survey(*(root for root in roots if root.is_dir()))
    occupied = {folder for run in runs for folder in (run.path, *run.path.parents)}
    logs: dict[Path, list[LogRun]] = {}
    for root in roots:
        if root.is_dir() and (root in occupied or records.survey(root)[0]):
            continue
        found = find_logs(root, choice) if root.is_dir() else [root]
        for path in found:
            try:
                logs[path.resolve()] = logs.get(path.resolve()) or read_log(path, choice)
            except RunError as error:
                if found == [root]:
                    raise
                notes.append(str(error))
    judged = [log for several in logs.values() for log in several]
    if choice != ColumnChoice() and runs and not judged:
        raise RunError("Columns can be chosen only in another tool's log, and these are normlab's own runs.")
    if choice.run and logs and not judged:
        raise RunError(f"No log has a run named {choice.run!r}. Leave out --run to list them.")
    _name_apart(judged)
    for log in judged:
        log.summary |= judge(log).as_summary()
    return [*runs, *judged], notes


def load_runs(
    *folders: str | os.PathLike[str],
    loss: str | None = None,
    val_loss: str | None = None,
    step: str | None = None,
    run: str | None = None,
) -> list[Run]:
    """All runs in or below the folders, by name. A damaged folder is skipped with a warning.

    Another tool's log, as a file or a folder, is a run too. `loss`, `val_loss` and `step` name its columns,
    and `run` one of several runs in it.
    """
    runs, notes = survey(*(folders or ("results/runs",)), columns=ColumnChoice(loss, val_loss, step, run))
    for note in notes:
        warnings.warn(f"Skipped: {note}", stacklevel=2)
    return runs


def _name_apart(logs: list[LogRun]) -> None:
    """Runs of one name are compared as seeds, which two folders called version_0 are not."""
    taken = Counter(log.name for log in logs)
    for name in (name for name, count in taken.items() if count > 1):
        alike = {log: log.path.resolve() for log in logs if log.name == name}
        common = os.path.commonpath([path.parent for path in alike.values()])
        for log, path in alike.items():
            relative = path.relative_to(common).as_posix()
            log.config["name"] = relative if name in relative else f"{relative}: {name}"
