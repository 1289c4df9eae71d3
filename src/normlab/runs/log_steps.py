"""The step of each record. Counters go back after a resume, restart with each epoch, repeat, or are missing."""

import numpy as np
from numpy.typing import NDArray

from normlab.runs.log_sheet import EMPTY, Floats, Rows, SheetColumn, left_out

LoggedSeries = tuple[NDArray[np.int64], Floats]
_LEVEL = 3
_MANY_JUMPS = 10


class Timeline:
    """Puts the loss in order, and then any other column beside it. `notes` counts whatever that leaves out."""

    def __init__(
        self, loss: SheetColumn, counter: SheetColumn | None, name: str, epochs: SheetColumn | None
    ) -> None:
        """`name` is the counter's. `epochs` is a second counter, within which the first may restart."""
        self.notes: list[str] = []
        self.is_renumbered = False
        self._counter, self._name = counter, name
        self._resumes = EMPTY
        self._rows, self._values = loss
        self._counts = counter.at(loss.rows) if counter else np.arange(1.0, len(loss.rows) + 1)
        self._own = self._counts
        self._place_the_uncounted()
        if not self._join_epochs(epochs):
            self._sort()
        self._leave_out_strays()
        self._resume()
        self.steps = self._number()
        self.loss: LoggedSeries = self.steps, self._values

    def place(self, step: int) -> str | None:
        """What the log's own counter says at a step, where that is something else."""
        at = min(int(np.searchsorted(self.steps, step)), len(self.steps) - 1)
        return f"{self._name} {self._own[at]:.10g}" if self._counter and self.is_renumbered else None

    def steps_of(self, rows: Rows, counter: SheetColumn | None = None) -> NDArray[np.int64]:
        """A row without a step of its own takes that of the loss before it."""
        order = np.argsort(self._rows, kind="stable")
        before = np.searchsorted(self._rows[order], rows, "right")
        steps = np.insert(self.steps[order], 0, max(self.steps[0] - 1, 0))[before]
        if (counter := counter or self._counter) and not self.is_renumbered:
            own = counter.at(rows)
            steps = np.where(_are_steps(own), own, steps).astype(np.int64)
        return np.asarray(steps)

    def series(self, column: SheetColumn, name: str, counter: SheetColumn | None) -> LoggedSeries:
        """Another column, by its own counter if it has one. Of several values at one step, the last counts."""
        steps, kept = self.steps_of(column.rows, counter), ~self.is_abandoned(column.rows, counter)
        if abandoned := len(kept) - int(kept.sum()):
            self.notes.append(left_out(abandoned, f"{name!r} in what a resume abandoned"))
        if np.count_nonzero(np.diff(steps[kept]) < 0) > 2 and (np.diff(self._rows) > 0).all():
            # The counter is that of each evaluation's batches.
            steps = self.steps_of(column.rows, EMPTY)
        steps, values = steps[kept], column.values[kept]
        steps, last = np.unique(steps[::-1], return_index=True)
        if replaced := len(values) - len(steps):
            self.notes.append(left_out(replaced, f"{name!r} has a later value at the same step"))
        return steps, values[::-1][last]

    def is_abandoned(self, rows: Rows, counter: SheetColumn | None = None) -> NDArray[np.bool_]:
        if not len(self._resumes.rows):
            return np.zeros(len(rows), bool)
        before = (np.searchsorted(self._all.rows, rows, "right") - 1).clip(0)
        counts = self._all.values[before]
        if (counter := counter or self._counter) and not self.is_renumbered:
            counts = np.where(np.isnan(own := counter.at(rows)), counts, own)
        goes_back_to = np.append(np.minimum.accumulate(self._resumes.values[::-1])[::-1], np.inf)
        later = goes_back_to[np.searchsorted(self._resumes.rows, rows, "right")]
        return np.asarray((counts >= later) & ~np.isin(rows, self._rows))

    def _take(self, kept: NDArray[np.bool_] | Rows) -> None:
        self._rows, self._values = self._rows[kept], self._values[kept]
        self._counts, self._own = self._counts[kept], self._own[kept]

    def _leave_out(self, flags: NDArray[np.bool_], why: str) -> None:
        if flags.any():
            self.notes.append(left_out(int(flags.sum()), why))
            self._take(~flags)

    def _place_the_uncounted(self) -> None:
        """They are summaries or other output. But a script that meets a NaN may say so without a step, and stop."""
        uncounted = ~np.isfinite(self._counts)
        if uncounted[-1] and not np.isfinite(self._values[-1]):
            self._counts[-1], uncounted[-1] = self._counts[~uncounted][-1] + 1, False
        self._leave_out(uncounted, f"a loss without a value for {self._name!r}")

    def _join_epochs(self, epochs: SheetColumn | None) -> bool:
        """Steps that restart with each epoch are counted on."""
        counts, changes = self._counts, np.diff(self._counts)
        numbered = np.floor(epochs.at(self._rows)) if epochs else np.full(len(counts), np.nan)
        if np.isfinite(numbered).all():
            turns = np.diff(numbered) > 0
            restarts = int((turns & (changes < 0)).sum())
            if not restarts or 2 * (turns & (changes <= 0)).sum() < turns.sum() or (changes < 0).mean() > 0.5:
                return False
            numbered -= numbered.min()
        else:
            starts = np.flatnonzero((changes < 0) & (counts[1:] <= counts[0])) + 1
            if not len(starts) or (changes < 0).mean() > 1 / 3 or not self._goes_on(starts):
                return False
            numbered = np.searchsorted(starts, np.arange(len(counts)), "right").astype(np.float64)
        spacing = float(np.median(changes[changes > 0])) if (changes > 0).any() else 1.0
        length = max(counts.max(), counts.max() - counts.min() + spacing)
        self._counts, self.is_renumbered = counts + length * numbered, True
        self.notes.append(
            f"{self._name!r} restarts with each epoch, so the steps are counted on, at {length:g} to an epoch."
        )
        return True

    def _goes_on(self, starts: Rows) -> bool:
        """Whether the counter restarts after equal stretches, and the loss goes on from where it was."""
        counts, values, first = self._counts, self._values, int(starts[0])
        # Halves of one log that were joined in the wrong order, or a restart after a crash.
        if counts[first] != counts[0] or np.ptp(counts[starts - 1]) or counts[-1] > counts[first - 1]:
            return False
        few = max(min(_LEVEL, first // 2), 1)
        opening, before, after = (np.median(values[at : at + few]) for at in (0, first - few, first))
        is_flat = abs(opening - before) <= 2 * np.median(np.abs(np.diff(values[:first])) if first > 1 else 0)
        return bool(abs(after - before) < abs(after - opening) or (is_flat and len(starts) > 1))

    def _sort(self) -> None:
        """Rows may be newest first, shuffled or late. Unlike a resume, late ones only fill gaps."""
        counts, changes = self._counts, np.diff(self._counts)
        jumps = int((changes < 0).sum())
        if not jumps:
            return
        is_reversed = not (changes > 0).any()
        order = np.arange(len(counts))[::-1] if is_reversed else np.argsort(counts, kind="stable")
        gaps = np.diff(counts[order], prepend=-np.inf, append=np.inf)
        late = (counts < np.maximum.accumulate(counts))[order]
        nearest = np.minimum(gaps[:-1], gaps[1:])[late]
        # A number that was cut short lies far from all others.
        spacing = np.median(changes[changes > 0]) if not is_reversed else 0
        fills_gaps = (
            gaps.all() and spacing <= np.median(nearest) and counts[-1] >= counts.min() + (late.sum() < 2)
        )
        is_shuffled = 3 * jumps >= len(changes) and jumps > (1 if gaps.all() else 2)
        if is_reversed or fills_gaps or is_shuffled or jumps > max(_MANY_JUMPS, len(changes) / 10):
            self._take(order)

    def _leave_out_strays(self) -> None:
        """One record is no resume. It is how a step looks that was cut short."""
        counts = self._counts
        following = np.append(counts[2:], np.inf)
        strays = np.append(False, (counts[1:] < counts[:-1]) & (following > counts[:-1]))
        self._leave_out(strays, f"alone out of order in {self._name!r}, and perhaps half-written")

    def _resume(self) -> None:
        counts, changes = self._counts, np.diff(self._counts)
        self._all = SheetColumn(self._rows, counts)
        repeats = changes == 0
        same = (self._values[1:] == self._values[:-1]) | (
            np.isnan(self._values[1:]) & np.isnan(self._values[:-1])
        )
        # Two handlers, or a progress bar, print each record several times.
        if repeats.any() and same[repeats].all() and changes.any() and "epoch" not in self._name.lower():
            self._leave_out(np.append(False, repeats), "the same loss again at the same step")
            return self._resume()
        has_many_per_step = repeats.sum() > max(len(changes) / 10, 1) or not changes.any()
        goes_back = changes < 0 if has_many_per_step else changes <= 0
        if not goes_back.any():
            return None
        self._resumes = SheetColumn(self._rows[1:][goes_back], counts[1:][goes_back])
        later = np.minimum.accumulate(
            np.where(np.append(goes_back, False), np.roll(counts, -1), np.inf)[::-1]
        )[::-1]
        abandoned, first = counts >= later, int(goes_back.argmax())
        lost, times = self._values[abandoned], int(goes_back.sum())
        worst = f"reaches {lost.max():.3g}" if np.isfinite(lost).all() else "is not finite at times"
        return self._leave_out(
            abandoned,
            f"the log goes back from {self._name} {self._own[first]:.10g} to {self._own[first + 1]:.10g}"
            f"{f', and {times - 1:,} more times' * (times > 1)}, as after a resume. In the abandoned part the loss "
            f"{worst}",
        )

    def _number(self) -> NDArray[np.int64]:
        counts = self._counts
        if self._counter and _are_steps(counts).all() and np.diff(counts).all():
            if "epoch" in self._name.lower():
                self.notes.append("The log counts epochs, so each step named here is an epoch.")
            return counts.astype(np.int64)
        if not self._counter:
            why = "No step was found"
        elif np.diff(counts).all():
            why = f"{self._name!r} does not hold whole numbers"
        else:
            why = f"Several records have the same {self._name!r}, as within an epoch, or from several ranks or runs"
        self.is_renumbered = True
        self.notes.append(
            f"{why}, so each record counts as one step. To count by a column, give --step NAME."
        )
        return np.arange(1, len(counts) + 1)


def _are_steps(counts: Floats) -> NDArray[np.bool_]:
    return np.asarray((counts == counts.round()) & (counts >= 0) & (counts < 2**62))
