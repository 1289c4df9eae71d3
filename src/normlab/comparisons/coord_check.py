"""The coordinate check's verdict: do activations and their change stay level as a model grows?

Yang et al. 2022, arXiv:2203.03466.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from normlab.runs.columns import COORDINATES

if TYPE_CHECKING:
    import pandas as pd

AXES = ("width", "depth")
# A wrong rule is off by a power of at least 1/2, and this lies halfway to it.
FLAT = 0.25


@dataclass(frozen=True)
class Series:
    """The models that differ only in their seed and along one axis."""

    axis: str
    settings: dict[str, Any]
    means: "pd.DataFrame"
    """The COORDINATES by (step, size), averaged over the seeds."""

    @property
    def slopes(self) -> dict[str, float]:
        """Of log value against log size at the last step; NaN where a value is zero or not finite."""
        last = self.means.loc[self.means.index[-1][0]]
        with np.errstate(all="ignore"):
            x, logs = (
                np.log(last.index.to_numpy(float)),
                {name: np.log(last[name].to_numpy()) for name in COORDINATES},
            )
            x -= x.mean()
            return {name: float(x @ (y - y.mean()) / (x @ x)) for name, y in logs.items()}

    @property
    def verdict(self) -> str:
        slopes = self.slopes
        if not np.isfinite(list(slopes.values())).all():
            return "no slope: a value is zero or not finite"
        # Under muP the logits start at 1 / sqrt(width) by design, so only their growth counts.
        slopes["logits"] = max(slopes["logits"], 0)
        worst = max(slopes, key=lambda name: abs(slopes[name]))
        if abs(slopes[worst]) <= FLAT:
            return "flat"
        return f"not flat: {worst} {'grows' if slopes[worst] > 0 else 'shrinks'} with {self.axis}"


def series_of(frame: "pd.DataFrame", keys: list[str]) -> list[Series]:
    """`frame` has a row for each model and step; `keys` are the settings in it, the seed aside."""
    found = []
    for axis in (axis for axis in AXES if axis in keys):
        others = [key for key in keys if key != axis]
        for _, part in frame.groupby(
            np.array(list(map(repr, frame[others].to_numpy().tolist()))), sort=False
        ):
            if part[axis].nunique() > 1:
                # A seed that broke must spoil the mean, not drop out of it.
                means = (
                    part.fillna(dict.fromkeys(COORDINATES, np.inf))
                    .groupby(["step", axis])[list(COORDINATES)]
                    .mean()
                )
                found.append(Series(axis, part[others].to_dict("records")[0] if others else {}, means))  # type: ignore[arg-type]
    return found
