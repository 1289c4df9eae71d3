"""Read run folders. Needs no torch."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
import yaml
from numpy.typing import NDArray

from normlab import display
from normlab.errors import Damaged, RunError
from normlab.runs import folder as names
from normlab.runs import history
from normlab.runs.releases import last_setting, migrate
from normlab.runs.summary import Summary
from normlab.runs.table import Table

if TYPE_CHECKING:
    import pandas as pd

Samples = tuple[NDArray[np.int64], NDArray[Any]]
_SUMMARY_KINDS = {"status": str, "outcome": str, "findings": list, "steps_done": int}


class Run:
    """One run: `config` and `summary` as plain dicts, `metrics` and `layers` as DataFrames.

    A snapshot: open the folder again to see what a live run has added.
    """

    is_log = False
    """Whether this is another tool's log, and no run folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.summary: Summary = self._read_summary()
        killed = False
        if self.summary["status"] == "running" and not names.is_being_written(self.path):
            # The run may have ended between the two looks.
            self.summary = self._read_summary()
            killed = self.summary["status"] == "running"
        self.config: dict[str, Any] = self._read_config()
        migrate(self.config, self.summary)
        if self.summary["status"] == "running":
            self.summary["status"] = "interrupted" if killed else "running"
            # With a damaged history, the settings and the checkpoints are still of use. A run that
            # starts over deletes its tables.
            with suppress(Damaged, FileNotFoundError):
                self.summary["steps_done"] = self.last_step

    @classmethod
    def without_summary(cls, path: Path, config: dict[str, Any], **known: Unpack[Summary]) -> "Run":
        """A folder that has lost its summary, as an interrupted run with the caller's settings."""
        run = cls.__new__(cls)
        run.path, run.config, run.summary = path, config, {"status": "interrupted", "steps_done": 0, **known}
        return run

    def __repr__(self) -> str:
        return f"Run({self.name!r}, status={self.summary['status']}, outcome={self.summary['outcome']})"

    def _repr_html_(self) -> str:
        summary = self.summary
        losses = {"validation loss": "val_loss", "floor": "floor_loss"}
        facts = {"status": summary["status"], "steps": str(summary["steps_done"])}
        facts |= {
            name: f"{loss:.3f}" for name, key in losses.items() if isinstance(loss := summary.get(key), float)
        }
        findings = [[one["kind"], str(one["step"]), one["evidence"]] for one in summary["findings"]]
        return display.block(
            display.paragraph(f"{self.name}: {summary['outcome']}", bold=True),
            display.paragraph(summary.get("reason") or ""),
            display.table(list(facts), [list(facts.values())]),
            display.table(["finding", "from step", "evidence"], findings),
        )

    @property
    def name(self) -> str:
        return self.path.absolute().name

    @cached_property
    def tables(self) -> list[Table]:
        """Raises Damaged unless they hold all that the run has written."""
        manifest, live = self.summary.get("history"), self.summary["status"] == "running"
        step = (
            self.summary["steps_done"] if manifest else max([self.summary["steps_done"], *self.checkpoints])
        )
        return list(self.tables_through(step, manifest, checksums=not live).values())

    def tables_through(
        self, step: int, manifest: history.Manifest | None, checksums: bool = True
    ) -> dict[str, Table]:
        """The tables by name. Raises Damaged unless they hold what they held at `step`, the time of `manifest`."""
        tables = history.open_tables(self.path, manifest, checksums)
        if manifest is None and "numerics" in self.summary:
            branched_at = parent.get("step", 0) if (parent := self.summary.get("parent")) else 0
            history.check_reach(self.path, tables, self.config, step, branched_at)
        return tables

    @property
    def last_step(self) -> int:
        """The last step that has a loss on record."""
        return next((t.last_step for t in self.tables if "loss" in t.columns and t.layers is None), 0)

    @property
    def first_losses(self) -> NDArray[np.float64]:
        """Those of the first hundred steps, without reading the rest."""
        table = next(table for table in self.tables if "loss" in table.columns and table.layers is None)
        return np.asarray(table.read(0, 100)["values"][:, table.columns.index("loss")], np.float64)

    @property
    def layer_columns(self) -> list[str]:
        return [name for table in self.tables if table.layers is not None for name in table.columns]

    def series(self, column: str, after: int = 0) -> Samples:
        """The steps past `after` at which a column of `metrics` was measured, and its values."""
        return self._column(column, after, per_layer=False) or (np.empty(0, np.int64), np.empty(0))

    def grid(self, column: str, after: int = 0) -> Samples:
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
        return dict(sorted((int(step), path) for step, path in steps.items() if step.isdecimal()))

    def _column(self, column: str, after: int, per_layer: bool) -> Samples | None:
        for table in self.tables:
            if column in table.columns and (table.layers is not None) == per_layer:
                records = table.read(table.count_through(after) if after else 0)
                values = records["values"][..., table.columns.index(column)]
                return records["step"].copy(), values.astype(np.float64)
        return None

    def _read_summary(self) -> Summary:
        path = self.path / names.SUMMARY
        # A summary.json in any other folder may be the user's own.
        in_a_run = _holds_a_run(self.path)
        if not in_a_run and not os.path.lexists(path):
            raise RunError(f"{self.path} is not a run folder: it has no {names.SUMMARY}.")
        summary = self._parse(names.SUMMARY, json.loads)
        if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
            if in_a_run:
                raise Damaged(self.path, f"{names.SUMMARY} has no format version")
            raise RunError(f"{path} was not written by normlab: it has no format version.")
        if summary["format"] > names.FORMAT:
            raise RunError(f"{self.path} has format {summary['format']}; upgrade normlab to read it.")
        lacking = [key for key, kind in _SUMMARY_KINDS.items() if not isinstance(summary.get(key), kind)]
        if lacking := lacking + ["history"] * (not history.is_manifest(summary.get("history", {}))):
            raise Damaged(self.path, f"{names.SUMMARY} has no valid {', '.join(lacking)}")
        return cast(Summary, summary)

    def _read_config(self) -> dict[str, Any]:
        def parse(text: bytes) -> Any:
            config = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            if not isinstance(config, dict):
                raise Damaged(self.path, f"{names.CONFIG} holds no settings")
            # Settings that are lacking would be taken for today's defaults.
            last = last_setting(self.summary)
            if last and (last not in config or not text.endswith((b"\n", b"\n\0", b"\r", b"null"))):
                raise Damaged(
                    self.path, f"{names.CONFIG} is cut short: it should end with a whole line for {last}"
                )
            return config

        config: dict[str, Any] = self._parse(names.CONFIG, parse)
        return config

    def _parse(self, name: str, parse: Callable[[bytes], Any]) -> Any:
        path = self.path / name
        try:
            if not path.is_file():
                raise Damaged(self.path, f"{name} is missing")
            return parse(path.read_bytes())
        except OSError as error:
            raise RunError(f"{path} cannot be read: {error.strerror}.") from error
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise Damaged(self.path, f"{name} cannot be read ({str(error).splitlines()[0]})") from error


def _holds_a_run(folder: Path) -> bool:
    """Whatever has become of its summary."""
    if os.path.lexists(folder / names.HISTORY / "steps.table"):
        return True
    ours = any(os.path.lexists(folder / name) for name in (names.HISTORY, names.LOCK))
    return ours and any((folder / names.CHECKPOINTS).glob("step-*.pt"))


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
        elif names.SUMMARY in files or _holds_a_run(Path(parent)):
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
