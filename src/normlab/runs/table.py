"""An append-only table: one line of JSON, then fixed-size records in the order of their steps.

A record is the step (little-endian int64) and its values, [columns] or [layers, columns].
A torn last record is ignored, so the file can be read while it grows and after a kill.
"""

import json
import os
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from normlab.errors import Damaged
from normlab.runs.folder import atomic_file

SUFFIX = ".table"
_DTYPES = {"<f4": np.dtype("<f4"), "<f8": np.dtype("<f8")}
_LONGEST_HEADER = 1 << 20
_CHUNK = 1 << 24
_SECTOR = 512


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    layers: int | None
    record: np.dtype[Any]
    offset: int
    end: int | None = None
    """How many records count, if the file goes on with something else."""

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
            record = np.dtype([("step", "<i8"), ("values", _DTYPES[header["dtype"]], shape)])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise Damaged(path.parents[1], f"{path.parent.name}/{path.name} has no table header") from error
        return cls(path, columns, layers, record, len(line))

    def __len__(self) -> int:
        if self.end is not None:
            return self.end
        return max(0, self.path.stat().st_size - self.offset) // self.record.itemsize

    @property
    def last_step(self) -> int:
        return int(self.read(len(self) - 1)["step"][0]) if len(self) else 0

    def in_order(self, sound_bytes: int = 0) -> "Table":
        """The table as far as its steps rise. A power loss leaves zeros where data had not reached the disk."""
        sound = max(0, sound_bytes - self.offset) // self.record.itemsize
        start = max(0, sound - 1)
        records = self.read(start)
        breaks = np.flatnonzero(np.diff(records["step"], prepend=-1 if sound else 0) <= 0)
        rising = int(breaks[0]) if len(breaks) else len(records)
        end = start + rising
        # Without a manifest the run may have finished, and then the zeros that end its file are values.
        if end > sound and (sound_bytes or len(breaks)):
            size = self.offset + end * self.record.itemsize
            # The zeros may have begun inside the last record. If the file ends there, they fill its last sector.
            zeros = 1 if self.path.stat().st_size > size else (size - 1) % _SECTOR + 1
            end -= records[rising - 1].tobytes().endswith(bytes(zeros))
        return self if end == start + len(records) else replace(self, end=end)

    def crc32(self, size: int) -> int:
        """Of the file's first `size` bytes."""
        crc = 0
        with self.path.open("rb") as file:
            for done in range(0, size, _CHUNK):
                crc = zlib.crc32(file.read(min(_CHUNK, size - done)), crc)
        return crc

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """The records from number `start` on, with the fields `step` and `values`."""
        offset = self.offset + start * self.record.itemsize
        return np.fromfile(
            self.path, self.record, count=max(min(len(self), stop or len(self)) - start, 0), offset=offset
        )

    def count_through(self, step: int) -> int:
        """How many records have a step of at most `step`, by bisection on the file."""
        with self.path.open("rb", buffering=0) as file:

            def step_of(number: int) -> int:
                file.seek(self.offset + number * self.record.itemsize)
                return int.from_bytes(file.read(8), "little", signed=True)

            return bisect_right(range(len(self)), step, key=step_of)

    def append(self, steps: ArrayLike, values: ArrayLike) -> bytes:
        """Returns what was added to the file."""
        records = np.empty(np.size(steps), self.record)
        records["step"] = steps
        with np.errstate(over="ignore"):
            records["values"] = values
        with self.path.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(added := records.tobytes())
        return added

    def size_through(self, step: int) -> int:
        """The bytes of the header and of the records with a step of at most `step`."""
        return self.offset + self.count_through(step) * self.record.itemsize

    def cut_after(self, step: int) -> None:
        os.truncate(self.path, self.size_through(step))

    def copy(self, target: Path, size: int) -> None:
        """The first `size` bytes."""
        with atomic_file(target) as copy, self.path.open("rb") as file:
            for done in range(0, size, _CHUNK):
                copy.write(file.read(min(_CHUNK, size - done)))

    def sync(self) -> None:
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())
