"""Where a record goes: rows wait on the device, and reach the run's folder in one transfer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from normlab.judge import judge
from normlab.probe.notes import Notes
from normlab.probe.routers import Routing, routing_summary
from normlab.runs import Run, RunWriter
from normlab.runs.columns import Column
from normlab.runs.summary import Summary
from normlab.runs.units import units

STEPS = "steps"
Row = dict[str, Any]
"""By column: one value, or one for each layer."""
Tables = dict[str, dict[int, Row]]


class Sink:
    """`writer` is None on every rank but the first. Under `ends_when_broken` no step follows a NaN or infinity."""

    def __init__(
        self,
        writer: RunWriter | None = None,
        notify: Callable[[str], None] = lambda text: None,
        ends_when_broken: bool = False,
    ) -> None:
        self.writer, self.notes, self._ends_when_broken = writer, Notes(notify), ends_when_broken
        self.definitions: dict[str, Column] = {}
        """Of the columns that a reader would not know."""
        self.routings: dict[int, Routing] = {}
        """The latest, by layer."""
        self._waiting: Tables = {}

    def add(self, table: str, step: int, columns: Mapping[str, Tensor | float]) -> None:
        if columns:
            self._waiting.setdefault(table, {}).setdefault(step, {}).update(columns)

    def flush(self) -> dict[int, Row]:
        """Write the waiting rows. Returns those of the whole model's main table, by step."""
        tables, self._waiting = self._waiting, {}
        _move_to_host([row for rows in tables.values() for row in rows.values()])
        broken = (step for step, row in tables.get(STEPS, {}).items() if is_broken(row))
        last = min(broken, default=math.inf) if self._ends_when_broken else math.inf
        tables = {name: {s: row for s, row in rows.items() if s <= last} for name, rows in tables.items()}
        if self.writer is not None:
            self._write(self.writer, tables)
        return tables.get(STEPS, {})

    def conclude(self, **result: Unpack[Summary]) -> None:
        """Status and verdict are written together, so that no kill leaves a finished run unjudged."""
        assert self.writer is not None
        self._describe(self.writer)
        self.writer.sync()
        run = Run(self.writer.path)
        steps, losses = run.series("val_loss")
        # A run that ended on a NaN after its last evaluation has no validation loss to its name.
        is_stale = self._ends_when_broken and result["status"] != "interrupted" and run.last_step not in steps
        val_loss = float(losses[-1]) if len(losses) and not is_stale else None
        result |= {"steps_done": run.last_step, "val_loss": val_loss}
        run.summary = self.writer.summary | result
        result |= judge(run).as_summary() | units(run)
        self.writer.update(**result)

    def _write(self, writer: RunWriter, tables: Tables) -> None:
        self._describe(writer)
        # The steps go last, so that a reader who sees a step also finds its layers.
        for table in sorted(tables, key=lambda table: table == STEPS):
            for names, group in groupby(tables[table].items(), key=lambda item: tuple(item[1])):
                steps, rows = zip(*group, strict=True)
                values = np.array([list(row.values()) for row in rows])
                writer.append(table, names, steps, np.moveaxis(values, 1, -1))

    def _describe(self, writer: RunWriter) -> None:
        now: Summary = {"notes": list(dict.fromkeys([*writer.summary["notes"], *self.notes.texts]))}
        now |= routing_summary(self.routings)
        if self.definitions:
            now["statistics"] = {name: asdict(column) for name, column in self.definitions.items()}
        if any(writer.summary.get(key) != value for key, value in now.items()):
            writer.update(**now)


def is_broken(row: Row) -> bool:
    return not (math.isfinite(row["loss"]) and math.isfinite(row["grad_norm"])) and not row["skipped"]


def _move_to_host(rows: list[Row]) -> None:
    """One transfer for each device and type, of which there is usually one."""
    places: dict[tuple[torch.device, torch.dtype], list[tuple[Row, str]]] = {}
    for row in rows:
        for name, value in row.items():
            if isinstance(value, Tensor):
                places.setdefault((value.device, value.dtype), []).append((row, name))
    for alike in places.values():
        host: NDArray[Any] = torch.cat([row[name].reshape(-1) for row, name in alike]).cpu().double().numpy()
        for row, name in alike:
            count = row[name].numel()
            row[name], host = host[:count] if row[name].ndim else float(host[0]), host[count:]
