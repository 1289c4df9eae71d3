"""The three formats of other tools' logs, each read into named columns of numbers."""

import json
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.errors import RunError

TRAINER, TENSORBOARD, TABLE = "trainer", "tensorboard", "table"
EVENT_FILES = "*tfevents*"
# Keras writes the same tags into two folders.
EVENT_SPLITS = ("train", "validation")

Logged = tuple[NDArray[np.int64], NDArray[np.float64]]


@dataclass(frozen=True)
class RawLog:
    format: str
    columns: list[str]
    read: Callable[[str], Logged]
    """The rows that have a value in a column, and the values. In TensorBoard's events a row is a step."""
    planned_steps: int | None = None
    notes: list[str] = field(default_factory=list)


def read_trainer_state(path: Path) -> RawLog:
    state = json.loads(path.read_bytes())
    history = state.get("log_history") if isinstance(state, dict) else None
    if not isinstance(history, list) or not all(isinstance(row, dict) for row in history):
        raise RunError(f"{path} is not a Trainer's trainer_state.json: it has no list named log_history.")

    def read(column: str) -> Logged:
        rows = [number for number, row in enumerate(history) if column in row]
        return np.array(rows, np.int64), _numbers([history[row][column] for row in rows], path, column)

    columns = list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, history)) for key in keys))
    planned = state.get("max_steps")
    return RawLog(TRAINER, columns, read, planned if isinstance(planned, int) and planned > 0 else None)


def read_table(path: Path, header_only: bool = False) -> RawLog:
    import pandas as pd

    with path.open("rb") as file:
        separator = max(b",\t;", key=file.readline(1 << 20).count)
    # pandas only warns of rows that are longer than the header, whose cells may be in the wrong columns.
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            path,
            sep=chr(separator),
            nrows=0 if header_only else None,
            index_col=False,
            # "nan" is not among these: it is a loss that diverged, and they are values that were not logged.
            na_values=["", "NA", "N/A", "n/a", "None", "null"],
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        ).rename(columns=str.strip)

    def read(column: str) -> Logged:
        cells = table[column].dropna()
        return cells.index.to_numpy(np.int64), _numbers(cells.to_numpy(), path, column)

    return RawLog(TABLE, list(dict.fromkeys(table.columns)), read)


def read_events(path: Path) -> RawLog:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    steps: dict[str, list[int]] = defaultdict(list)
    values: dict[str, list[float]] = defaultdict(list)
    notes = []
    for prefix, file in event_files(path):
        try:
            for event in map(Event.FromString, _records(file.read_bytes())):
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        number = value.simple_value
                    elif value.HasField("tensor") and (array := make_ndarray(value.tensor)).size == 1:
                        if array.dtype.kind not in "fiu":
                            continue
                        number = array.item()
                    else:
                        continue
                    tag = prefix + value.tag
                    steps[tag].append(event.step)
                    values[tag].append(number)
        except DecodeError:
            notes.append(f"{file.name} is damaged, and was read only up to the damage.")

    def read(tag: str) -> Logged:
        return np.array(steps[tag], np.int64), np.array(values[tag], np.float64)

    return RawLog(TENSORBOARD, list(steps), read, notes=notes)


def event_files(path: Path) -> list[tuple[str, Path]]:
    """One run's event files, oldest first, each with the prefix of its tags. normlab's own are no logs."""
    if path.is_file():
        return [("", path)]
    folders = {"": path}
    if all((path / split).is_dir() for split in EVENT_SPLITS):
        folders |= {f"{split}/": path / split for split in EVENT_SPLITS}
    found = [
        (prefix, file) for prefix, folder in folders.items() for file in sorted(folder.glob(EVENT_FILES))
    ]
    return [(prefix, file) for prefix, file in found if file.is_file() and file.suffix != ".normlab"]


def _records(data: bytes) -> Iterator[bytes]:
    """TFRecords: length, checksum, data, checksum. A last record that is cut short is left out.

    TensorBoard's own reader computes the checksums in Python, and takes many times as long.
    """
    at, size, length_at = 0, len(data), struct.Struct("<Q").unpack_from
    while at + 12 <= size and (end := at + 12 + length_at(data, at)[0]) <= size:
        yield data[at + 12 : end]
        at = end + 4


def _numbers(cells: Any, path: Path, column: str) -> NDArray[np.float64]:
    try:
        return np.asarray(cells, np.float64).reshape(len(cells))
    except (TypeError, ValueError) as error:
        raise RunError(f"{path}: the column {column!r} holds more than plain numbers ({error}).") from None
