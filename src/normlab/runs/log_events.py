"""Logs in which each value carries its own step and time: TensorBoard's events and MLflow's metrics."""

import struct
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from normlab.reading.text import TextFile
from normlab.runs.log_sheet import Sheet, SheetColumn, left_out

EVENT_FILES = "*tfevents*"
# Keras writes the same tags into two folders.
_EVENT_SPLITS = ("train", "validation")
_HPARAMS = "_hparams_/"
_FIRST_EVENTS = 10
_HALF, _BFLOAT16 = 19, 14


class _Values:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._tags: dict[str, int] = {}
        self._entries = array("d")

    def add(self, tag: str, time: float, step: float, value: float) -> None:
        self._entries.extend((self._tags.setdefault(tag, len(self._tags)), time, step, value))

    def sheet(self, name: str | None = None) -> Sheet:
        """One row for each value, by time."""
        entries = np.frombuffer(self._entries).reshape(-1, 4)
        tags, _, steps, values = entries[np.argsort(entries[:, 1], kind="stable")].T
        by_tag = np.split(np.argsort(tags, kind="stable"), np.cumsum(np.bincount(tags.astype(int)))[:-1])
        columns = {
            tag: SheetColumn(rows, values[rows]) for tag, rows in zip(self._tags, by_tag, strict=False)
        }
        return Sheet(
            columns | {"step": SheetColumn(np.arange(len(steps)), steps)},
            notes=self.notes,
            name=name,
            shares_its_steps=True,
        )


def is_mlflow_run(folder: Path) -> bool:
    return (folder / "metrics").is_dir() and any(
        (folder / name).exists() for name in ("meta.yaml", "params", "tags")
    )


def read_mlflow(run: Path) -> Sheet:
    """Each metric is a file of lines "time value step"."""
    values, unread = _Values(), 0
    for file in sorted(filter(Path.is_file, (run / "metrics").rglob("*"))):
        tag = file.relative_to(run / "metrics").as_posix()
        for line in filter(str.strip, TextFile(file).lines()):
            try:
                time, value, step = map(float, line.split()[:3])
                values.add(tag, time, step, value)
            except ValueError:
                unread += 1
    values.notes += [left_out(unread, "half-written")] * bool(unread)
    name = run / "tags" / "mlflow.runName"
    return values.sheet("".join(TextFile(name).blocks()).strip() if name.is_file() else None)


def read_events(path: Path) -> Sheet:
    values = _Values()
    for template, file in event_files(path):
        if template is None:
            continue
        start, _, end = template.partition("\0")
        for event in _events(file, values.notes):
            for value in event.summary.value:
                number = value.simple_value if value.HasField("simple_value") else _scalar(value.tensor)
                if number is not None:
                    values.add(start + value.tag + end, event.wall_time, event.step, number)
    return values.sheet()


def event_files(path: Path) -> list[tuple[str | None, Path]]:
    """One run's event files, each with the name of its columns, in which NUL stands for the tag.

    None marks the closing scores that `add_hparams` writes into a folder of their own.
    """
    if path.is_file():
        return [("\0", path)]
    found: list[tuple[str | None, Path]] = [("\0", file) for file in _in(path)]
    if all((path / split).is_dir() for split in _EVENT_SPLITS):
        return found + [(f"{split}/\0", file) for split in _EVENT_SPLITS for file in _in(path / split)]
    for folder in sorted(filter(Path.is_dir, path.rglob("*"))) if found else ():
        name = folder.relative_to(path).as_posix().replace("/", "_")
        for file in _in(folder):
            events = islice(_events(file, []), _FIRST_EVENTS)
            tags = [value.tag for event in events for value in event.summary.value]
            if tags and tags[0].startswith(_HPARAMS) and len(tags) == len(set(tags)):
                found.append((None, file))
            elif len(set(tags)) == 1 and name.startswith(tags[0].replace("/", "_") + "_"):
                # `add_scalars("Loss", {"val": x})` writes the tag Loss into the folder Loss_val.
                found.append((f"\0/{name[len(tags[0]) + 1 :]}", file))
    return found


def _in(folder: Path) -> list[Path]:
    """Oldest first. normlab's own events are no logs."""
    return [file for file in sorted(folder.glob(EVENT_FILES)) if file.is_file() and file.suffix != ".normlab"]


def _events(path: Path, notes: list[str]) -> Iterator[Any]:
    """From TFRecords: length, checksum, data, checksum.

    TensorBoard's own reader computes the checksums in Python, and takes many times as long.
    """
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    left = path.stat().st_size
    with path.open("rb") as file:
        while left > 0:
            length = int.from_bytes(file.read(12)[:8], "little")
            if (left := left - length - 16) < -4:
                notes.append(left_out(1, f"{path.name} ends inside an event"))
                return
            try:
                yield Event.FromString(file.read(length + 4)[:length])
            except DecodeError:
                notes.append(f"{path.name} is damaged, and was read only up to the damage.")
                return


def _scalar(tensor: Any) -> float | None:
    from tensorboard.util.tensor_util import make_ndarray

    if tensor.dtype in (_HALF, _BFLOAT16) and len(tensor.half_val) == 1:
        # TensorFlow stores the 16 bits themselves, and PyTorch those of the number in float32.
        bits = tensor.half_val[0] & 0xFFFFFFFF
        if bits <= 0xFFFF and tensor.dtype == _HALF:
            return float(struct.unpack("<e", struct.pack("<H", bits))[0])
        return float(struct.unpack("<f", struct.pack("<I", bits << 16 if bits <= 0xFFFF else bits))[0])
    try:
        numbers = make_ndarray(tensor)
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
    return float(numbers.item()) if numbers.size == 1 and numbers.dtype.kind in "fiu" else None
