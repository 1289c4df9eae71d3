"""Write one run folder. Holding a RunWriter means that no other process can."""

import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, Unpack

import numpy as np
import yaml
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike, NDArray

from normlab.errors import Damaged, RunError
from normlab.runs import folder as names
from normlab.runs.history import Manifest, table_paths
from normlab.runs.reader import Run
from normlab.runs.summary import UNMEASURED, Summary
from normlab.runs.table import SUFFIX, Table

# Readers take the lock for an instant to see whether a run lives.
_LOCK_PATIENCE_S = 1.0
_ADDED = "-added-"
_FOLDERS = (names.HISTORY, names.CHECKPOINTS, names.PLUGINS)


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary: Summary = {}
        self._tables: dict[str, Table] = {}
        self._written: Manifest = {}
        self._last_steps: dict[str, int] = {}
        self._parent: Run | None = None
        self._lock = FileLock(path / names.LOCK, timeout=_LOCK_PATIENCE_S, thread_local=False)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._drop_links()
            self._lock.acquire()
        except Timeout:
            raise RunError(
                f"Another process is writing {self.path}. Wait for it, or stop it. On a file system without flock, "
                f"a killed run stays locked for other nodes: if you are sure that it is dead, "
                f"delete {self.path / names.LOCK}."
            ) from None
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}. Choose another out=.") from error
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._lock.release()

    def existing(self) -> Run | None:
        return Run(self.path) if os.path.lexists(self.path / names.SUMMARY) else None

    @property
    def is_empty(self) -> bool:
        return all(item.name == names.LOCK for item in self.path.iterdir())

    @property
    def has_steps(self) -> bool:
        return any(written["bytes"] > self._tables[name].offset for name, written in self._written.items())

    def _drop_links(self) -> None:
        """A folder may be someone else's. The lock, the markers and the mirrors are written in place."""
        for item in self.path.iterdir():
            if (item.name.startswith(".") or item.name == "wandb") and item.is_symlink():
                item.unlink()

    def refuse_linked_folders(self) -> None:
        for folder in (*(self.path / name for name in _FOLDERS), *(self.path / names.PLUGINS).rglob("*")):
            if folder.is_symlink() and (folder.is_dir() or not folder.exists()):
                raise RunError(
                    f"{folder} is a link to {folder.readlink()}, and normlab writes only inside a run's folder. "
                    "Replace the link with a copy of what it points to, or start over with fresh=true."
                )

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

    def begin(
        self,
        config: Mapping[str, Any],
        step: int = 0,
        tables: Mapping[str, Table] | None = None,
        **summary: Unpack[Summary],
    ) -> None:
        """Start the record, or go on after `step` with `tables`, which may be a parent's. Later rows are dropped."""
        self.refuse_linked_folders()
        if tables is None:
            source = self._parent or (self.existing() if step else None)
            tables = {table.path.stem: table for table in source.tables} if source else {}
        (self.path / names.HISTORY).mkdir(exist_ok=True)
        sizes = {name: table.size_through(step) for name, table in tables.items()}
        paths = {name: self._table_path(name) for name in tables}
        self._written = {
            name: {"bytes": sizes[name], "crc32": tables[name].crc32(sizes[name])} for name in tables
        }
        for name, table in tables.items():
            # A linked table is another folder's too, as after `cp -al`.
            if table.path != paths[name] or table.path.is_symlink() or table.path.stat().st_nlink > 1:
                table.copy(paths[name], sizes[name])
        (self.path / names.TRACEBACK).unlink(missing_ok=True)
        self.write_config(config)
        self.summary = {
            "format": names.FORMAT,
            "status": "running",
            "outcome": "undecided",
            "findings": [],
            "steps_done": step,
            **UNMEASURED,
            **summary,
        }
        # The summary goes first, so that it never promises more than the tables hold.
        self.update(last_setting=next(reversed(list(config)), None), history=dict(self._written))
        for name, path in table_paths(self.path, None).items():
            os.truncate(path, sizes[name]) if name in tables else path.unlink()
        self._tables = {name: Table.open(path) for name, path in paths.items()}
        self._last_steps = {name: table.last_step for name, table in self._tables.items()}

    def inherit_history(self, parent: Run) -> None:
        """Have `begin` copy a parent's tables."""
        self._parent = parent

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

    def update(self, **summary: Unpack[Summary]) -> None:
        self.summary.update(summary)
        names.write_json(self.path / names.SUMMARY, self.summary)

    def append(self, table: str, columns: Sequence[str], steps: ArrayLike, values: ArrayLike) -> None:
        """Add rows: values are [steps, columns], or [steps, layers, columns] for a per-layer table.

        They replace any rows from their first step on. A column that the table has and they lack is NaN.
        """
        steps, values = np.ravel(steps), np.asarray(values)
        layers = values.shape[1] if values.ndim == 3 else None
        if table not in self._tables:
            self._create(table, columns, layers)
        # Checkpoints vouch for a table's bytes, so it cannot be widened: new columns get a table beside it.
        parts = [name for name in self._tables if name == table or name.startswith(table + _ADDED)]
        stored = {column for name in parts for column in self._tables[name].columns}
        if new := [column for column in columns if column not in stored]:
            parts.append(f"{table}{_ADDED}{len(parts)}")
            self._create(parts[-1], new, layers)
        # The first table goes last, so that a reader who sees a step there also finds the added columns.
        for name in sorted(parts, reverse=True):
            own = self._tables[name].columns
            if own == tuple(columns):
                self._append(name, steps, values)
            else:
                given = dict(zip(columns, np.moveaxis(values, -1, 0), strict=True))
                absent = np.full(values.shape[:-1], np.nan)
                self._append(name, steps, np.stack([given.get(column, absent) for column in own], axis=-1))

    def _append(self, table: str, steps: NDArray[Any], values: NDArray[Any]) -> None:
        if len(steps):
            if steps[0] <= self._last_steps.get(table, -1):
                self._cut_after(table, int(steps[0]) - 1)
            self._last_steps[table] = int(steps[-1])
        written = self._written[table]
        if self._tables[table].path.stat().st_size != written["bytes"]:
            raise Damaged(
                self.path, f"something else has changed {names.HISTORY}/{table}{SUFFIX} during the run"
            )
        added = self._tables[table].append(steps, values)
        self._written[table] = {
            "bytes": written["bytes"] + len(added),
            "crc32": zlib.crc32(added, written["crc32"]),
        }

    def _create(self, name: str, columns: Sequence[str], layers: int | None) -> None:
        self._tables[name] = table = Table.create(self._table_path(name), columns, layers)
        self._written[name] = {"bytes": table.offset, "crc32": table.crc32(table.offset)}
        self.summary = self.summary or Run(self.path).summary
        self.update(history=self.summary.get("history", {}) | {name: self._written[name]})

    def _cut_after(self, name: str, step: int) -> None:
        table = self._tables[name]
        size = table.size_through(step)
        self._written[name] = {"bytes": size, "crc32": table.crc32(size)}
        if size < self.summary["history"][name]["bytes"]:
            self.update(history=self.summary["history"] | {name: self._written[name]})
        table.cut_after(step)

    def _table_path(self, name: str) -> Path:
        return self.path / names.HISTORY / (name + SUFFIX)

    def sync(self) -> Manifest:
        """Put the history on disk, so that no checkpoint is ever ahead of it, and record what it holds."""
        for table in self._tables.values():
            table.sync()
        self.update(history=dict(self._written))
        return dict(self._written)

    def crash(self, traceback: str) -> None:
        self.update(status="crashed", error=traceback.strip().splitlines()[-1])
        with names.atomic_file(self.path / names.TRACEBACK) as file:
            file.write(traceback.encode("utf-8", "backslashreplace"))
