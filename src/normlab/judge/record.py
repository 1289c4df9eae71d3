"""A run's record as the rules see it: up to some step, with thresholds, and with gaps filled."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from normlab.config.judge import Thresholds
from normlab.errors import ConfigError
from normlab.runs import Run

Floats = NDArray[np.float64]
Steps = NDArray[np.int64]
# PyTorch's loss scale starts at 2^16, and each skipped step halves it.
_HALVINGS = 16


def number(value: Any) -> float | None:
    """The value if it is a finite number: configs and summaries may hold anything."""
    real = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if real and math.isfinite(value) else None


def thresholds_of(run: Run, overrides: Iterable[str] = ()) -> Thresholds:
    """The defaults, then the run's own `judge.*` settings, then overrides such as `judge.margin=0.5`."""
    names = {f"judge.{name}": name for name in Thresholds.model_fields}
    given = {name: run.config[key] for key, name in names.items() if run.config.get(key) is not None}
    for override in overrides:
        key, _, value = override.partition("=")
        if key not in names:
            raise ConfigError(f"{override} sets no threshold. Thresholds: {', '.join(names)}.")
        given[names[key]] = value
    try:
        return Thresholds.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        complaint = first["msg"].removeprefix("Input ")
        raise ConfigError(f"judge.{first['loc'][0]}={first['input']}: {complaint}.") from None


class Record:
    def __init__(
        self, run: Run, thresholds: Thresholds | None = None, upto: int | None = None, after: int = 0
    ) -> None:
        """With `after`, the earlier steps are not read, so that a look at a live run does not slow as it grows."""
        self.run, self._after = run, after
        self.limits = thresholds or thresholds_of(run)
        self.steps, self.loss = run.series("loss", after)
        kept = self.steps <= (math.inf if upto is None else upto)
        self.is_whole = bool(kept.all())
        self.steps, self.loss = self.steps[kept], self.loss[kept]
        self.last = int(self.steps[-1]) if len(self.steps) else 0
        self.floor = number(run.summary.get("floor_loss"))
        self.skipped = self._along_loss("skipped", 0.0) > 0

    def setting(self, key: str) -> float | None:
        return number(self.run.config.get(key))

    @property
    def planned(self) -> int:
        """The steps that the run was to take. A user's own loop has no plan but what it did."""
        return int(self.setting("steps") or self.last)

    @property
    def warmup(self) -> int:
        warmup = self.setting("warmup") or 0
        return round(warmup * self.planned if warmup < 1 else warmup)

    @property
    def window(self) -> int:
        """How many of the last steps stand for the present."""
        return max(1, min(max(20, self.planned // 15), self.last // 2))

    def series(self, column: str, after: int = 0) -> tuple[Steps, Floats]:
        steps, values = self.run.series(column, max(after, self._after))
        end = np.searchsorted(steps, self.last, "right")
        return steps[:end], values[:end]

    def grid(self, column: str, after: int = 0) -> tuple[Steps, Floats]:
        """A per-layer column. Gradients and updates lack the skipped steps, at which they mean nothing."""
        steps, values = self.run.grid(column, after)
        kept = steps <= self.last
        if "grad" in column or "update" in column:
            kept &= ~np.isin(steps, self.steps[self.skipped])
        return (steps, values) if kept.all() else (steps[kept], values[kept])

    def recent(self, values: Floats, windows_ago: int = 0) -> Floats:
        """The last window, or an earlier one, of values that run along the loss."""
        end = self.last - windows_ago * self.window
        return values[(self.steps > end - self.window) & (self.steps <= end) & np.isfinite(values)]

    def gaps(self) -> Floats:
        """Training loss minus the floor, step by step; NaN without a floor."""
        return self.loss - self._along_loss("floor", math.nan if self.floor is None else self.floor)

    def gap(self, windows_ago: int = 0) -> float | None:
        gaps = self.recent(self.gaps(), windows_ago)
        return float(gaps.mean()) if len(gaps) else None

    def broken(self) -> NDArray[np.bool_]:
        """The steps with a loss or gradient that is not finite. A loss scaler's skip is its normal work."""
        steps, norms = self.series("grad_norm")
        broken = ~np.isfinite(self.loss) | np.isin(self.steps, steps[~np.isfinite(norms)])
        # No loss scale mends a forward pass that overflows at every step.
        lasting = np.logical_and.accumulate(~np.isfinite(self.loss[::-1]))[::-1]
        lasting &= lasting.sum() >= min(self.limits.patience, self.last)
        return np.logical_or(broken & ~self.skipped, lasting)

    def stuck(self) -> NDArray[np.bool_]:
        """The skipped steps in each stretch that has more of them than a loss scaler needs to find its scale."""
        if self.skipped.sum() <= _HALVINGS:
            return np.zeros_like(self.skipped)
        stretch = np.ones(2 * _HALVINGS)
        crowded = np.convolve(self.skipped, stretch) > _HALVINGS
        return np.logical_and(self.skipped, np.convolve(crowded, stretch, "valid") > 0)

    def blow_up_level(self) -> float:
        losses = self.run.first_losses if self._after else self.loss
        first = losses[np.isfinite(losses)][:1]
        # The lower bound keeps the noise of a loss near zero from counting.
        return float(first[0] + (self.limits.blow_up - 1) * max(abs(first[0]), 1)) if len(first) else math.inf

    def blown(self) -> NDArray[np.bool_]:
        """The steps whose loss is far past the first, or not finite."""
        return np.where(np.isfinite(self.loss), self.loss > self.blow_up_level(), self.broken())

    def _along_loss(self, column: str, absent: float) -> Floats:
        steps, values = self.series(column)
        filled = np.full(len(self.steps), absent)
        known = np.isin(steps, self.steps) & np.isfinite(values)
        filled[np.searchsorted(self.steps, steps[known])] = values[known]
        return filled
