"""Write one run folder. Holding a RunWriter means that no other process can."""

import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import yaml
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike

from normlab.errors import RunError
from normlab.runs import folder as names
from normlab.runs.reader import Run
from normlab.runs.table import SUFFIX, Table

# Readers take the lock for an instant to see whether a run lives.
_LOCK_PATIENCE_S = 1.0


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary: dict[str, Any] = {}
        self._tables: dict[str, Table] = {}
        self._lock = FileLock(path / names.LOCK, timeout=_LOCK_PATIENCE_S, thread_local=False)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise RunError(f"Another process is writing {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}. Choose another out=.") from error
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._lock.release()

    def existing(self) -> Run | None:
        return Run(self.path) if (self.path / names.SUMMARY).exists() else None

    def set_aside(self) -> Path:
        """Move what the folder holds to a hidden sibling, which load_runs passes over."""
        parent = self.path.parent / names.REPLACED
        parent.mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=f"{self.path.name}-{time.strftime('%Y%m%d')}-", dir=parent))
        # The summary goes first: a kill midway then leaves no finished run without its history.
        for item in sorted(self.path.iterdir(), key=lambda item: item.name != names.SUMMARY):
            if item.name.startswith("events.out.tfevents."):
                # TensorBoard would go on showing them, and the record can rebuild them.
                item.unlink()
            elif item.name != names.LOCK:
                shutil.move(item, aside)
        return aside

    def begin(self, config: Mapping[str, Any], step: int = 0, **summary: Any) -> None:
        """Start the record, or go on after `step`, dropping whatever was recorded later."""
        history = self.path / names.HISTORY
        history.mkdir(exist_ok=True)
        self._tables = {path.stem: Table.open(path) for path in history.glob("*" + SUFFIX)}
        for table in self._tables.values():
            table.cut_after(step)
        (self.path / names.TRACEBACK).unlink(missing_ok=True)
        self.write_config(config)
        self.summary = {
            "format": names.FORMAT,
            "status": "running",
            "outcome": "undecided",
            "findings": [],
            "steps_done": step,
            **dict.fromkeys(["val_loss", "floor_loss", "tokens_per_s", "data_hash"]),
        }
        self.update(**summary)

    def write_config(self, config: Mapping[str, Any]) -> None:
        with names.atomic_file(self.path / names.CONFIG) as file:
            file.write(yaml.safe_dump(dict(config), allow_unicode=True, sort_keys=False).encode())

    def keep_sources(self, version: str, sources: Mapping[str, bytes]) -> None:
        """A copy of a plug-in's files, under a suffix that Python does not import."""
        for name, source in sources.items():
            path = self.path / names.PLUGINS / version / f"{name}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            with names.atomic_file(path) as file:
                file.write(source)

    def update(self, **summary: Any) -> None:
        self.summary.update(summary)
        names.write_json(self.path / names.SUMMARY, self.summary)

    def append(self, table: str, columns: Sequence[str], steps: ArrayLike, values: ArrayLike) -> None:
        """Add rows: values are [steps, columns], or [steps, layers, columns] for a per-layer table."""
        values = np.asarray(values)
        if table not in self._tables:
            layers = values.shape[1] if values.ndim == 3 else None
            self._tables[table] = Table.create(self.path / names.HISTORY / (table + SUFFIX), columns, layers)
        stored = self._tables[table].columns
        if stored != tuple(columns):
            # A run begun by another release keeps the columns that it has.
            given = dict(zip(columns, np.moveaxis(values, -1, 0), strict=True))
            absent = np.full(values.shape[:-1], np.nan)
            values = np.stack([given.get(name, absent) for name in stored], axis=-1)
        self._tables[table].append(steps, values)

    def inherit_history(self, parent: Run) -> None:
        """Copy a parent's tables; `begin` then cuts them back to the branching step."""
        shutil.copytree(
            parent.path / names.HISTORY,
            self.path / names.HISTORY,
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )

    def sync(self) -> None:
        """Put the history on disk, so that no checkpoint is ever ahead of it."""
        for table in self._tables.values():
            table.sync()

    def crash(self, traceback: str) -> None:
        self.update(status="crashed", error=traceback.strip().splitlines()[-1])
        (self.path / names.TRACEBACK).write_text(traceback, encoding="utf-8", errors="backslashreplace")
