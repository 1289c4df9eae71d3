"""An append-only table: one line of JSON, then fixed-size records in the order of their steps.

A record is the step (little-endian int64) and its values, [columns] or [layers, columns].
A torn last record is ignored, so the file can be read while it grows and after a kill.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from normlab.errors import RunError
from normlab.runs.folder import atomic_file

SUFFIX = ".table"
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    layers: int | None
    record: np.dtype[Any]
    offset: int

    @classmethod
    def create(cls, path: Path, columns: Sequence[str], layers: int | None) -> "Table":
        # Per-layer tables are the bulk of a run, and float32 spans 1e-38 to 3e38.
        header = {"columns": list(columns), "layers": layers, "dtype": "<f8" if layers is None else "<f4"}
        with atomic_file(path) as file:
            file.write(json.dumps(header).encode() + b"\n")
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> "Table":
        with path.open("rb") as file:
            line = file.readline(_LONGEST_HEADER)
        try:
            header = json.loads(line)
            columns, layers = tuple(header["columns"]), header["layers"]
            shape = (len(columns),) if layers is None else (layers, len(columns))
            record = np.dtype([("step", "<i8"), ("values", header["dtype"], shape)])
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{path} is damaged: its first line is not a table header.") from error
        return cls(path, columns, layers, record, len(line))

    def __len__(self) -> int:
        return (self.path.stat().st_size - self.offset) // self.record.itemsize

    def read(self, start: int = 0) -> NDArray[Any]:
        """The records from number `start` on, with the fields `step` and `values`."""
        offset = self.offset + start * self.record.itemsize
        return np.fromfile(self.path, self.record, count=max(len(self) - start, 0), offset=offset)

    def count_through(self, step: int) -> int:
        """How many records have a step of at most `step`, by bisection on the file."""
        low, high = 0, len(self)
        with self.path.open("rb", buffering=0) as file:
            while low < high:
                middle = (low + high) // 2
                file.seek(self.offset + middle * self.record.itemsize)
                if int.from_bytes(file.read(8), "little", signed=True) <= step:
                    low = middle + 1
                else:
                    high = middle
        return low

    def append(self, steps: ArrayLike, values: ArrayLike) -> None:
        records = np.empty(np.size(steps), self.record)
        records["step"] = steps
        with np.errstate(over="ignore"):
            records["values"] = values
        with self.path.open("ab") as file:
            file.write(records.tobytes())

    def cut_after(self, step: int) -> None:
        os.truncate(self.path, self.offset + self.count_through(step) * self.record.itemsize)

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
