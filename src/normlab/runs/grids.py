"""A per-layer statistic as layer by step, thinned once for the page, the printed figures and the loggers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.runs import Run
from normlab.runs.columns import LAYERS
from normlab.runs.thinning import representatives, window_starts

# Viridis (van der Walt and Smith, 2015) at nine even stops.
HEAT = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
# For what has no place on a log scale.
NOT_FINITE, ZERO = "#ff2d2d", "#9a9a9a"
# A measurement that stands alone is drawn this share of the run wide, so that it can be seen.
_NARROWEST_COLUMN = 1 / 30


@dataclass(frozen=True)
class LayerGrid:
    steps: NDArray[Any]
    """The step at which each row was measured."""
    starts: NDArray[Any]
    ends: NDArray[Any]
    """Row i is drawn over the steps after starts[i], up to ends[i]. Nothing was measured between two rows."""
    values: NDArray[Any]
    """[rows, layers]"""

    def by_layer(self, most: int, log: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """The first layer of each of at most so many groups, and one layer's values for each: [groups, rows]."""
        depth = self.values.shape[1]
        firsts = np.arange(0, depth, -(-depth // most))
        return firsts, self.values.T[representatives(self.values.T, firsts, log)]


def grid(
    name: str, steps: NDArray[Any], values: NDArray[Any], rows: int, keep: Sequence[int] = ()
) -> LayerGrid | None:
    """About so many rows of a per-layer column, among them the first, the last and those of the steps in `keep`."""
    if np.isnan(values).all():
        return None
    span = int(steps[-1] - steps[0]) + 1
    firsts = window_starts(steps, -(-span // rows)) if len(steps) > rows else np.arange(len(steps))
    alone = np.flatnonzero(np.isin(steps, [steps[0], *keep]))
    firsts = np.union1d(firsts, [*alone, *np.minimum(alone + 1, len(steps) - 1)])
    kept = representatives(values, firsts, name in LAYERS and LAYERS[name].log_scale)
    if kept[-1] != len(steps) - 1:
        firsts, kept = np.append(firsts, len(steps) - 1), np.append(kept, len(steps) - 1)
    ends = np.append(steps[firsts[1:] - 1], steps[-1])
    widened = steps[firsts] - np.ceil(steps[-1] * _NARROWEST_COLUMN)
    return LayerGrid(steps[kept], np.maximum(np.append(0, ends[:-1]), widened), ends, values[kept])


def measured(run: Run, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A per-layer column without the steps that fp16 skipped."""
    steps, values = run.grid(name)
    kept = ~np.isin(steps, skipped_steps(run))
    return steps[kept], values[kept]


def skipped_steps(run: Run) -> NDArray[Any]:
    """The steps at which fp16 overflowed. Their gradients are not finite, and mean nothing."""
    steps, skipped = run.series("skipped")
    return steps[skipped > 0]
