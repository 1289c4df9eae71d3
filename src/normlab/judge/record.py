"""A run's record as the rules see it: up to some step, with thresholds, and with gaps filled."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from normlab.config.judge import Thresholds
from normlab.errors import ConfigError
from normlab.judge.curves import LASTING, Curve, Spike, final_stretch
from normlab.runs import Run

Floats = NDArray[np.float64]
Steps = NDArray[np.int64]
# PyTorch's loss scale starts at 2^16, and each skipped step halves it.
_HALVINGS = 16
_NEAR_ZERO, _BY_HEART = 0.1, 0.01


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
    is_sampled = False

    def __new__(cls, run: Run, *_: Any, **__: Any) -> "Record":
        return super().__new__(SampledRecord if run.is_log else cls)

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
        self.skipped = self._skips()
        is_probed = run.summary.get("source") == "probe"
        self.is_foreign = is_probed or (
            not self.is_sampled and run.config.get("model", "normlab") != "normlab"
        )
        """The model is not normlab's own, so nothing is known of its usual rate, and it may be pretrained."""
        self.empty = self._without_targets() if is_probed else np.zeros_like(self.skipped)
        """The steps with a batch that has no targets."""
        if self.empty.any():
            self.loss = np.where(self.empty, np.nan, self.loss)
        if (
            self.floor
            and run.summary.get("floor_from_labels")
            and "margin" not in self.limits.model_fields_set
        ):
            # Labels of few or uneven classes may have less entropy than the usual margin.
            margin = min(self.limits.margin, float(f"{self.floor / 4:.2g}"))
            self.limits = self.limits.model_copy(update={"margin": margin})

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

    @property
    def stacks(self) -> list[slice]:
        """The layers of an encoder and of a decoder are no yardstick for each other."""
        stacks = self.run.summary.get("stacks") or {}
        return [slice(layers[0], layers[-1] + 1) for layers in stacks.values()] or [slice(0, None)]

    def series(self, column: str, after: int = 0) -> tuple[Steps, Floats]:
        steps, values = self.run.series(column, max(after, self._after))
        end = np.searchsorted(steps, self.last, "right")
        return steps[:end], values[:end]

    def grid(self, column: str, after: int = 0) -> tuple[Steps, Floats]:
        """A per-layer column. Gradients and updates lack the skipped steps, at which they mean nothing."""
        steps, values = self.run.grid(column, after)
        kept = steps <= self.last
        if "grad" in column or "update" in column:
            kept &= ~np.isin(steps, self.steps[self.skipped | self.empty])
        return (steps, values) if kept.all() else (steps[kept], values[kept])

    def curve_of(self, column: str) -> Curve | None:
        steps, values = self.series(column)
        return Curve(steps, values) if np.isfinite(values).any() else None

    @cached_property
    def curve(self) -> Curve | None:
        return Curve(self.steps, self.loss) if np.isfinite(self.loss).any() else None

    @cached_property
    def loss_should_fall(self) -> bool:
        return True

    @cached_property
    def spikes(self) -> list[Spike]:
        return list(self.curve.spikes(self.limits)) if self.curve and self.loss_should_fall else []

    @cached_property
    def rise(self) -> float:
        return self.curve.rise() if self.curve and self.loss_should_fall else 0.0

    def since(self, step: int) -> int:
        """The first step at which what was recorded at `step` may have set in."""
        return step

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
        return np.logical_and((broken & ~self.skipped) | lasting, ~self.empty)

    def stuck(self) -> NDArray[np.bool_]:
        """The skipped steps in each stretch that has more of them than a loss scaler needs to find its scale."""
        if self.skipped.sum() <= _HALVINGS:
            return np.zeros_like(self.skipped)
        stretch = np.ones(2 * _HALVINGS)
        crowded = np.convolve(self.skipped, stretch) > _HALVINGS
        return np.logical_and(self.skipped, np.convolve(crowded, stretch, "valid") > 0)

    def starting_loss(self) -> float | None:
        """What a blow-up is measured from."""
        losses = self.run.first_losses if self._after else self.loss
        return next(iter(losses[np.isfinite(losses)][:1].tolist()), None)

    def blow_up_level(self) -> float:
        start = self.starting_loss()
        # The lower bound keeps the noise of a loss near zero from counting.
        return math.inf if start is None else start + (self.limits.blow_up - 1) * max(abs(start), 1)

    def blown(self) -> NDArray[np.bool_]:
        """The steps whose loss is far past the start, or not finite."""
        return np.where(np.isfinite(self.loss), self.loss > self.blow_up_level(), self.broken())

    def blown_end(self) -> float | None:
        """The loss at the end, if it has blown up and has not come back."""
        recent = self.recent(self.loss)
        is_blown = len(recent) and min(np.median(recent), np.median(recent[-LASTING:])) > self.blow_up_level()
        return float(np.median(recent)) if is_blown else None

    def _skips(self) -> NDArray[np.bool_]:
        return self._along_loss("skipped", 0.0) > 0

    def _without_targets(self) -> NDArray[np.bool_]:
        """A mean over no targets is 0/0. Any other NaN in the loss would reach the gradient."""
        norms = self._along_loss("grad_norm", math.nan)
        # A model that has learned its data by heart comes to 0 from nearby.
        is_sudden = not ((self.loss > 0) & (self.loss < _BY_HEART)).any()
        zero = (self.loss == 0) & (norms == 0) & is_sudden
        return np.asarray((np.isnan(self.loss) & np.isfinite(norms)) | zero)

    def _along_loss(self, column: str, absent: float) -> Floats:
        steps, values = self.series(column)
        filled = np.full(len(self.steps), absent)
        known = np.isin(steps, self.steps) & np.isfinite(values)
        filled[np.searchsorted(self.steps, steps[known])] = values[known]
        return filled


class SampledRecord(Record):
    """Another tool's log. It may start late, skip steps and hold any kind of loss, so single records prove less."""

    is_sampled = True

    def series(self, column: str, after: int = 0) -> tuple[Steps, Floats]:
        # Other columns may go on after the last loss.
        return self.run.series(column, after) if self.is_whole else super().series(column, after)

    @cached_property
    def curve(self) -> Curve | None:
        # Some scripts log a mean of 0 before they have any loss.
        start = int((self.loss != 0).argmax())
        return Curve(self.steps[start:], self.loss[start:]) if np.isfinite(self.loss[start:]).any() else None

    @cached_property
    def loss_should_fall(self) -> bool:
        """A policy's loss, as under GRPO and PPO, starts at 0 or is noise around it."""
        if not self.curve:
            return True
        values = self.curve.values
        starts_at_zero = self.loss[0] == 0 and np.median(np.abs(values)) < _NEAR_ZERO
        # A density's loss may fall through 0, but does so once.
        crossings = np.count_nonzero(np.diff(np.sign(values[values != 0])))
        is_noise = crossings >= max(len(values) / 8, 2) and not self.curve.progresses()
        return not (len(self.series("reward")[0]) or starts_at_zero or is_noise)

    def since(self, step: int) -> int:
        return int(self.steps[self.steps < step].max(initial=0)) + 1

    def starting_loss(self) -> float | None:
        """The best level stands in for a start that the log may lack."""
        return self.curve.best[1] if self.curve and self.loss_should_fall else None

    def blown(self) -> NDArray[np.bool_]:
        """A loss is above its best level on the way down and in a spike too, so only the last stretch counts."""
        high = np.zeros(len(self.steps), bool)
        if self.curve and self.blown_end() is not None:
            high = self.steps >= self.curve.steps[self.curve.above_for_good(self.blow_up_level())]
        return np.where(np.isfinite(self.loss), high, self.broken())

    def blown_end(self) -> float | None:
        curve = self.curve
        return curve.end if curve and self.rise > self.blow_up_level() - curve.best[1] else None

    def _skips(self) -> NDArray[np.bool_]:
        """A log does not say which steps its loss scaler skipped. One overflows by design, but not for long."""
        steps, norms = self.series("grad_norm")
        overflows = ~np.isfinite(norms)
        if (stretch := final_stretch(overflows)) >= LASTING:
            overflows[-stretch:] = False
        return np.logical_and(np.isin(self.steps, steps[overflows]), np.isfinite(self.loss))
