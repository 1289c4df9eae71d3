"""Files of token ids, read where they lie: nanoGPT's and llm.c's .bin, and NumPy's .npy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.errors import DataError

SUFFIXES = (".bin", ".npy")
CHUNK = 1 << 21
# llm.c's header is 256 int32: a date that names the format, its version, and the number of tokens.
_HEADER_BYTES = 1024
_FORMATS = {20240520: "<u2", 20240801: "<u4"}
_DATES = range(20240000, 20300000)
_SAMPLE_BYTES = 1 << 16
# The floor is fitted on about this many tokens, in blocks that are spread evenly.
_COUNTED, _BLOCK = 1 << 24, 1 << 16


@dataclass(frozen=True)
class TokenFile:
    path: Path
    dtype: np.dtype[Any]
    offset: int
    """In bytes."""
    size: int
    is_bare: bool = False
    """The file does not state the width of its integers."""

    def read(self, start: int, count: int) -> NDArray[Any]:
        """Read, not mapped, since mapped pages would stay in the process's memory."""
        try:
            ids = np.fromfile(self.path, self.dtype, count, offset=self.offset + start * self.dtype.itemsize)
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from None
        if len(ids) < count:
            raise DataError(f"{self.path} has been cut short since it was opened.")
        return ids

    def part(self, start: int, stop: int) -> "TokenFile":
        return replace(self, offset=self.offset + start * self.dtype.itemsize, size=stop - start)

    def checked(self, limit: int) -> Iterator[NDArray[Any]]:
        """All its ids, in chunks. They must lie below `limit`."""
        for start in range(0, self.size, CHUNK):
            ids = self.read(start, min(CHUNK, self.size - start))
            width = f", or if it does not hold {self.dtype.name}, give data.dtype" * self.is_bare
            check_range(ids, limit, str(self.path), start, width)
            yield ids


def check_range(ids: NDArray[Any], limit: int, where: str, start: int, advice: str = "") -> None:
    if len(ids) and (int(ids.max()) >= limit or (ids.dtype.kind == "i" and ids.min() < 0)):
        place = int(np.argmax((ids < 0) | (ids >= limit)))
        raise DataError(
            f"{where}: token {start + place:,} has the id {ids[place]}, out of the vocabulary's range of 0 to "
            f"{limit - 1}. Name the tokenizer or the data.vocab_size that it was made with{advice}."
        )


def open_shard(path: Path, dtype: str) -> TokenFile:
    """`dtype` is for a file that does not state its own."""
    try:
        shard = _npy(path) if path.suffix.lower() == ".npy" else _bin(path, np.dtype(dtype).newbyteorder("<"))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if not shard.size:
        raise DataError(f"{path} is empty: it holds no tokens.")
    return replace(shard, path=path.absolute())


def _npy(path: Path) -> TokenFile:
    try:
        array = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call, unused-ignore]
    except ValueError as error:
        raise DataError(
            f"{path} is cut short, or is no NumPy array of integers ({error}). Bare ids need the ending .bin."
        ) from None
    if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
        held = array.dtype.name if array.flags.c_contiguous else "an array in Fortran's order"
        raise DataError(f"{path} holds {held}, but token ids are integers, saved row by row.")
    return TokenFile(path, array.dtype, array.offset, array.size)


def _bin(path: Path, dtype: np.dtype[Any]) -> TokenFile:
    with path.open("rb") as file:
        start, length = file.read(_SAMPLE_BYTES), path.stat().st_size
    header = np.frombuffer(start[:_HEADER_BYTES].ljust(_HEADER_BYTES, b"\0"), "<i4")
    if (magic := int(header[0])) in _DATES and not header[64:].any():
        if magic not in _FORMATS:
            raise DataError(
                f"{path} is a file of llm.c, but holds no training tokens (its format is {magic})."
            )
        shard = TokenFile(path, np.dtype(_FORMATS[magic]), _HEADER_BYTES, int(header[2]))
        if length != (expected := shard.offset + shard.size * shard.dtype.itemsize):
            fault = "is cut short" if length < expected else "is too long, or has integers of another width"
            raise DataError(
                f"{path} {fault}: its header promises {shard.size:,} tokens of {shard.dtype.name}, "
                f"which take {expected:,} bytes, and it has {length:,}."
            )
        return shard
    # Pairs of letters would pass for ids of GPT-2.
    if dtype.itemsize > 1 and len(start) > _HEADER_BYTES and min(start) >= ord("\t"):
        raise DataError(
            f"{path} looks like text, not {dtype.name} ids. Give it the ending .txt, or add data.dtype=uint8."
        )
    if length % dtype.itemsize:
        raise DataError(
            f"{path} is cut short, or its integers have another width: {length:,} bytes are no whole number "
            f"of {dtype.name}. data.dtype sets the width."
        )
    ids = np.frombuffer(start, dtype)
    for times in (8, 4, 2):
        wider = ids[: len(ids) // times * times].reshape(-1, times)
        if times * dtype.itemsize <= 8 and wider[:, 0].any() and not wider[:, 1:].any():
            name = {2: "uint16", 4: "uint32", 8: "int64"}[times * dtype.itemsize]
            raise DataError(
                f"{path} has integers of another width than {dtype.name}: only one in {times} is not 0. "
                f"Add data.dtype={name}."
            )
    return TokenFile(path, dtype, 0, length // dtype.itemsize, is_bare=True)


class TokenFiles:
    """Shards end to end, as one split."""

    def __init__(self, parts: Sequence[TokenFile]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *(part.size for part in parts)])
        self.size = int(self._starts[-1])
        self._stride = max(1, -(-self.size // _COUNTED)) * _BLOCK

    def between(self, start: int, stop: int) -> "TokenFiles":
        first, last = np.searchsorted(self._starts, [start + 1, min(stop, self.size)])
        return TokenFiles(
            [
                part.part(max(start - at, 0), min(stop - at, part.size))
                for part, at in zip(
                    self.parts[first - 1 : last], self._starts[first - 1 : last].tolist(), strict=True
                )
            ]
        )

    def read(self, start: int, stop: int) -> NDArray[np.int64]:
        parts = self.between(start, stop).parts
        return np.concatenate([part.read(0, part.size).astype(np.int64) for part in parts])

    def windows(self, starts: NDArray[np.int64], span: int) -> NDArray[np.int64]:
        """[starts, span]. The last window wraps around to the first tokens."""
        rows = [self.read(start, start + span) for start in (starts % self.size).tolist()]
        return np.stack(
            [row if len(row) == span else np.append(row, self.read(0, span - len(row))) for row in rows]
        )

    def chunks(self) -> Iterator[NDArray[np.int64]]:
        """The tokens that the floor counts."""
        each = CHUNK // _BLOCK * self._stride
        for first in range(0, self.size, each):
            starts = range(first, min(first + each, self.size), self._stride)
            yield np.concatenate([self.read(start, start + _BLOCK) for start in starts])

    def is_counted(self, places: NDArray[np.int64]) -> NDArray[np.bool_]:
        return places % self.size % self._stride < _BLOCK
