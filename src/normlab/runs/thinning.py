"""Fewer points from a long history, without losing a one-step spike or a value that is not finite."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST, _FAR = np.float32(1e-44), 1e30
# Times the usual distance of a row from the trend.
_STANDS_OUT = 3


def window_starts(steps: NDArray[np.int64], window: int) -> NDArray[np.intp]:
    """Where in `steps` each window begins. Windows are steps 1 to `window`, and so on."""
    return np.flatnonzero(np.diff((steps - 1) // window, prepend=-2))


def extremes(values: NDArray[Any], starts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """A mask over [steps, series]: in each window a series' lowest, highest and first non-finite value."""
    keep = np.zeros(values.shape, bool)
    series = np.arange(values.shape[1])
    for start, stop in pairwise([*starts, len(values)]):
        block = values[start:stop]
        finite = np.isfinite(block)
        keep[start + np.where(finite, block, np.inf).argmin(0), series] = True
        keep[start + np.where(finite, block, -np.inf).argmax(0), series] = True
        keep[start + finite.argmin(0), series] |= ~finite.all(0)
    return keep


def representatives(values: NDArray[Any], starts: NDArray[np.intp], log: bool) -> NDArray[np.intp]:
    """One row of [steps, layers] for each window, so that what is drawn was really measured.

    It is the window's last row, unless another holds a value far off the trend or not finite.
    """
    lasts: NDArray[np.intp] = np.append(starts[1:], len(values)) - 1
    if len(starts) == len(values) or len(values) < 3:
        return lasts
    with np.errstate(all="ignore"):
        scaled = np.log(np.maximum(values, _SMALLEST)) if log else values
        scaled = np.nan_to_num(scaled, nan=_FAR, posinf=_FAR, neginf=-_FAR)
    # The trend is a running median of last rows, in case one of those is itself the spike.
    centres = np.clip(lasts, 1, len(values) - 2)
    trend = np.median([scaled[centres + shift] for shift in (-1, 0, 1)], axis=0)
    before, counts = np.concatenate([scaled[:1], trend[:-1]]), lasts - starts + 1
    above = scaled - np.repeat(np.maximum(before, trend), counts, axis=0)
    below = np.repeat(np.minimum(before, trend), counts, axis=0) - scaled
    off = np.maximum(above, below, out=above).max(axis=1)
    farthest = np.lexsort((-off, np.repeat(starts, counts)))[starts]
    return np.where(off[farthest] > _STANDS_OUT * max(np.median(off), 0), farthest, lasts)
