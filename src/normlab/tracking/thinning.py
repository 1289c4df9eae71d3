"""Fewer points from a long history, without losing a one-step spike or a value that is not finite."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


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


def pool(values: NDArray[Any], starts: NDArray[np.intp], log: bool) -> NDArray[Any]:
    """One row for each window of [steps, layers]: per layer the highest value, or a lower outlier.

    The lowest wins when it lies more than twice as far from the window's mean as the highest does.
    Always taking the farther one would turn plain noise into stripes. NaN and infinity always win.
    """
    if len(starts) == len(values):
        return values
    high, low = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
    with np.errstate(all="ignore"):
        scale = np.log if log else np.asarray
        counts = np.diff(starts, append=len(values))[:, None]
        mean = np.add.reduceat(scale(values), starts) / counts
        dips = mean - scale(low) > 2 * (scale(high) - mean)
    return np.where(np.isfinite(high) & (dips | (scale is np.log) & (low == 0)), low, high)
