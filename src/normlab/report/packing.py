"""Pack the page's data small: rounded floats, stored byte plane by byte plane, deflated, in base64."""

import base64
import json
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MANTISSA_BITS = 23


def rounded(values: ArrayLike, bits: int) -> NDArray[np.float32]:
    """Float32 with so many bits of mantissa, and zeros for the rest, which deflate to nothing."""
    exact = np.asarray(values)
    limit = np.float32(2.0**127)
    floats = np.where(np.isfinite(exact), np.clip(exact, -limit, limit), exact).astype(np.float32)
    half = np.uint32(1 << (_MANTISSA_BITS - bits - 1))
    short = ((floats.view(np.uint32) + half) & ~(2 * half - 1)).view(np.float32)
    return np.where(np.abs(floats) >= np.finfo(np.float32).tiny, short, floats)


class Numbers:
    """All arrays of a page, end to end. Equal arrays, such as the steps of a sweep's runs, are kept once."""

    def __init__(self) -> None:
        self._places: dict[bytes, tuple[int, int]] = {}
        self._length = 0

    def add(self, values: ArrayLike) -> tuple[int, int]:
        """The start and length by which the page finds the array."""
        flat = np.asarray(values, "<f4").ravel()
        if (key := flat.tobytes()) not in self._places:
            self._places[key] = self._length, len(flat)
            self._length += len(flat)
        return self._places[key]

    def packed(self) -> str:
        planes = np.frombuffer(b"".join(self._places), np.uint8).reshape(-1, 4).T.tobytes()
        # Noise has no repeats worth a search; runs of one byte are all there is to find.
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        return base64.b64encode(packer.compress(planes) + packer.flush()).decode()


def packed_json(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value, allow_nan=False).encode())).decode()
