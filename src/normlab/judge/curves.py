"""The shape of a loss curve: its noise, levels, spikes and progress.

Everything counts records and not steps, and is measured against the curve's own noise, so that it holds
whether a log was taken every step or every 500th.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from normlab.config.judge import Thresholds
from normlab.judge.formatting import figure

_Floats = NDArray[np.float64]

# With fewer records there is no telling noise from change.
FEWEST_RECORDS = 8
# So many records in a row are a state, and no accident of one batch.
LASTING = 3
# The share of the loss that a fall must have to be progress.
PROGRESS = 0.005
# A spike must be large beside the loss itself, as smooth curves have tiny deviations.
SPIKE_RISE = 0.25
# The median absolute difference of two independent normal values, in standard deviations.
_MEDIAN_STEP = 0.954
_NOISE_BLOCK = 200
_JUST_BEFORE = 5
_RECOVERED = 0.02
_RISE = 0.1


def noise(values: _Floats) -> float:
    """The standard deviation of one record around the trend; spikes and a steady slope leave it as it is."""
    return float(_noise_by_row(values[None])[0]) if len(values) > 1 else 0.0


def _noise_by_row(rows: _Floats) -> _Floats:
    changes = np.diff(rows)
    deviations = np.abs(changes - np.median(changes, axis=1, keepdims=True))
    return np.asarray(np.median(deviations, axis=1) / _MEDIAN_STEP)


def final_stretch(flags: NDArray[np.bool_]) -> int:
    """How many of the last records in a row are flagged."""
    return int(np.logical_and.accumulate(flags[::-1]).sum())


def running_median(values: _Floats, length: int) -> _Floats:
    """At each record, the median of the `length` records that end with it."""
    padded = np.concatenate([np.full(length - 1, np.median(values[:1])), values])
    return np.sort(sliding_window_view(padded, length))[:, length // 2]


@dataclass(frozen=True)
class Spike:
    start: int
    """The number of its first record."""
    before: float
    peak: float
    end: int | None
    """The first record that is back at the level before it; None if there is none."""


@dataclass(frozen=True)
class Fall:
    """How far the loss fell from the start of a curve to its end."""

    size: float
    sigmas: float
    at_most: float
    """The largest fall between the curve's two halves that its noise could hide."""


class Curve:
    """The finite values of one column. It needs at least one."""

    def __init__(self, steps: NDArray[np.int64], values: _Floats) -> None:
        finite = np.isfinite(values)
        self.steps, self.values = steps[finite], values[finite]
        self.first = float(self.values[0])
        self.noise = noise(self.values)
        count = len(self.values)
        self.tail = min(max(count // 20, 3), 20) if count >= FEWEST_RECORDS else 1
        """How many of the last records stand for the end."""
        self.end = float(np.median(self.values[-self.tail :]))
        self.scale = max(abs(self.first), float(np.median(np.abs(self.values)))) or 1.0

    @cached_property
    def best(self) -> tuple[int, float]:
        """The step and value of the lowest level that the curve held, or of its first record."""
        count = len(self.values)
        length = max(count // 50, LASTING) if count > LASTING else 1
        levels = np.median(self.values[: count // length * length].reshape(-1, length), axis=1)
        lowest = int(levels.argmin())
        if count >= FEWEST_RECORDS and self.first < levels[lowest] - 3 * self.noise:
            return int(self.steps[0]), self.first
        return int(self.steps[lowest * length + length // 2]), float(levels[lowest])

    def rise(self) -> float:
        """How far the curve ends above its best level; 0 where that is little, or may be noise."""
        best = self.best[1]
        # Both, so that neither a spike in the last record nor one that has just passed counts.
        rise = min(self.end, float(np.median(self.values[-LASTING:]))) - best
        # The turmoil after a blow-up must not hide it. The lower bounds keep the noise of a loss near 0 from counting.
        scatter = min(
            self.noise, noise(self.values[: len(self.values) // 2 + 1]) or self.noise, max(abs(best), 1)
        )
        return rise if rise > max(4 * scatter, _RISE * max(abs(best), min(self.scale, 1))) else 0.0

    def above_for_good(self, level: float) -> int:
        """The first record of the last stretch above a level, which one low record does not end."""
        stretch = max(final_stretch(running_median(self.values[::-1], LASTING)[::-1] > level), 1)
        return len(self.values) - stretch + int((self.values[-stretch:] > level).argmax())

    def progresses(self) -> bool:
        fall = self.fall()
        return fall.sigmas > 3.5 and fall.size > PROGRESS * self.scale

    def level_at(self, step: int) -> float:
        at = min(int(np.searchsorted(self.steps, step)), len(self.steps) - 1)
        return float(np.median(self.values[max(at - self.tail // 2, 0) : at + self.tail // 2 + 1]))

    def fall(self) -> Fall:
        """Fine-tuning may do all its learning in its first records, so short and long starts are both tried."""
        count, scatter = len(self.values), max(self.noise, 1e-9 * self.scale)
        # The means of a loss with heavy tails scatter more than its typical record does.
        scatter = (
            max(scatter, min(float(np.diff(self.values).std()) / 2**0.5, 2 * scatter)) if count > 1 else 1
        )
        falls = []
        for start in {1, max(count // 30, 1), max(count // 10, 1), max(count // 2, 1)}:
            for end in {max(count // 10, 1), max(count // 2, 1)}:
                size = float(self.values[:start].mean() - self.values[-end:].mean())
                falls.append((size / (scatter * (1 / start + 1 / end) ** 0.5), size))
        sigmas, size = max(falls)
        halves = float(self.values[: count // 2 + 1].mean() - self.values[count // 2 :].mean())
        return Fall(size, sigmas, halves + 4 * scatter / count**0.5)

    def spikes(self, limits: Thresholds) -> Iterator[Spike]:
        """Rises of several deviations over the level before, as in OLMo 2 (arXiv:2501.00656), with medians."""
        values, count = self.values, len(self.values)
        if count < FEWEST_RECORDS:
            return
        # Nearly a logarithm: the loss of a small batch has a heavy upper tail, and its logarithm has none.
        scaled = np.arcsinh(values / (0.01 * self.scale))
        blocks = max(count // _NOISE_BLOCK, 1)
        scatters = _noise_by_row(scaled[: count - count % blocks].reshape(blocks, -1))
        # The turmoil after a spike must not hide the spike.
        scatters[1:] = np.minimum(scatters[1:], scatters[:-1])
        scatter = np.pad(np.repeat(scatters, count // blocks), (0, count % blocks), "edge")
        before = self._level_before(limits.spike_window)
        is_high = scaled - np.arcsinh(before / (0.01 * self.scale)) > limits.spike_sigmas * scatter
        # The second bound keeps the jitter of a loss near zero from counting.
        is_high &= values - before > np.maximum(SPIKE_RISE * np.abs(before), 0.1 * min(self.scale, 1))
        # One low record amid high ones is no recovery.
        starts, ahead = np.flatnonzero(is_high), np.maximum(values, running_median(values[::-1], 3)[::-1])
        place = 0
        while place < len(starts):
            start = int(starts[place])
            level = float(before[start])
            allowed = level + abs(level) * max(_RECOVERED, float(scatter[start]))
            end = _first_at_most(ahead, start + 1, allowed)
            yield Spike(start, level, float(values[start:end].max()), end)
            place = int(np.searchsorted(starts, count if end is None else end))

    def aftermath(self, spike: Spike) -> str:
        if spike.end is not None:
            return f"has recovered by step {self.steps[spike.end]}"
        if len(self.values) - spike.start <= LASTING:
            return "has not recovered when the log ends, just after it"
        end = figure(float(np.median(self.values[spike.start :][-self.tail :])))
        return f"never fully recovers: it ends at about {end}, against {figure(spike.before)} before"

    def _level_before(self, window: int) -> _Floats:
        """The lowest of three medians: a short one follows a falling curve, and long ones see a slow rise."""
        values = self.values
        level = np.insert(running_median(values, _JUST_BEFORE)[:-1], 0, np.inf)
        for length in (window, 10 * window):
            whole = len(values) // length * length
            medians = np.repeat(np.median(values[:whole].reshape(-1, length), axis=1), length)
            level[length:] = np.minimum(level[length:], medians[: max(len(values) - length, 0)])
        return level


def _first_at_most(values: _Floats, start: int, limit: float) -> int | None:
    """In growing pieces, so that many short spikes do not each search the whole curve."""
    length = 16
    while start < len(values):
        if (found := np.flatnonzero(values[start : start + length] <= limit)).size:
            return start + int(found[0])
        start, length = start + length, 2 * length
    return None
