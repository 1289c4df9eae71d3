"""A run's curves out of its sheet: which column is which, and what its gaps and zeros mean."""

from pathlib import Path

import numpy as np

from normlab.errors import RunError
from normlab.runs import log_columns
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.log_sheet import EMPTY, Sheet, SheetColumn, left_out
from normlab.runs.log_steps import LoggedSeries, Timeline

TRAINER, LIGHTNING = "transformers", "lightning"
_MOST_LISTED = 30


class NoLoss(RunError):
    """Among the several runs of one log, such a one is only noted."""


class Curves:
    def __init__(self, path: Path, sheet: Sheet, choice: ColumnChoice) -> None:
        self._path, self._sheet, self._columns = path, sheet, sheet.numbers
        self.notes = list(sheet.notes)
        named = {role: self._named(role, getattr(choice, role)) for role in ("loss", "val_loss", "step")}
        loss = named["loss"] or self._loss()
        if not len(self._columns[loss].rows):
            first = sheet.texts.get(loss, EMPTY).values[:1]
            held = "".join(f" It holds text, such as {text[:60]!r}." for text in first)
            raise NoLoss(f"{path} has no number in its column {sheet.prefix + loss!r}.{held}")
        step = named["step"] or self._counter(loss, log_columns.step_columns(self._columns))
        if step and not np.isfinite(self._columns[step].at(self._columns[loss].rows)).any():
            raise self._error(
                f"has no {step!r} in the records of its loss. It has", list(self._columns), "step"
            )
        epoch = self._counter(loss, [name for name in self._columns if log_columns.plain(name) == "epoch"])
        # Of several parameter groups the fastest counts, so that a rate of 0 holds for all of them.
        rates = self._longest(log_columns.rate_columns(self._columns))
        chosen = {
            "val_loss": named["val_loss"] or self._validation_loss(loss),
            "lr": max(rates, key=lambda rate: np.nanmax(self._columns[rate].values, initial=0), default=None),
            **{role: self._first(find(self._columns)) for role, find in log_columns.OTHER_ROLES.items()},
        }
        chosen["kl"] = chosen["kl"] if chosen["reward"] else None
        self.names = {role: name for role, name in {"step": step, "loss": loss, **chosen}.items() if name}
        self.timeline = Timeline(
            self._logged(loss),
            self._columns[step] if step else None,
            step or "",
            self._columns[epoch] if epoch and epoch != step else None,
        )
        self.series = {"loss": self.timeline.loss}
        for role, name in chosen.items():
            if name and len((series := self._series(role, name))[0]):
                self.series[role] = series
            else:
                self.names.pop(role, None)
        self.notes += self.timeline.notes
        for name in (name for name in self.names.values() if name != step):
            if texts := [text for text in sheet.texts.get(name, EMPTY).values if text.strip("-:= ")]:
                self.notes.append(left_out(len(texts), f"{name!r} is no number, as in {texts[0][:60]!r}"))
        self.written_by = self._written_by()
        self._find_hidden_nans()
        self.end = self._end(step)

    def _named(self, role: str, name: str | None) -> str | None:
        own = name and name.removeprefix(self._sheet.prefix)
        if own is not None and own not in self._columns:
            raise self._error(f"has no column {name!r}. Its columns are", list(self._columns), role, NoLoss)
        return own

    def _loss(self) -> str:
        training, held_out = (log_columns.loss_columns(self._columns, apart) for apart in (False, True))
        has_values = any(len(self._columns[name].rows) for name in training)
        if not has_values and (longest := [n for n in self._longest(held_out) if len(self._columns[n].rows)]):
            self.notes.append("The log has no training loss, so its validation loss is judged in its place.")
            training = longest
        if not training:
            # TensorBoard's download of one curve names it only in the file's name.
            if "Value" in self._columns and "loss" in self._path.name.lower():
                return "Value"
            problem = "has no column that is named like a training loss. It has"
            raise self._error(problem, list(self._columns), "loss", NoLoss)
        if len(best := self._best(training)) > 1:
            raise self._error("has several columns that could be the loss:", best, "loss")
        return best[0]

    def _best(self, losses: list[str], like: str | None = None) -> list[str]:
        best = log_columns.plainest(self._longest(losses), like)
        rows = np.concatenate([self._columns[name].rows for name in best] or [EMPTY.rows])
        if len(best) < 2 or log_columns.differ(best) or len(np.unique(rows)) < len(rows):
            return best
        # Names that never share a record are one loss at two intervals, such as each step's and each epoch's.
        return [max(best, key=lambda name: (len(self._columns[name].rows), -len(name)))]

    def _validation_loss(self, loss: str) -> str | None:
        filled = [name for name, column in self._columns.items() if len(column.rows) and name != loss]
        candidates = log_columns.loss_columns(filled, validation=True)
        best = self._best(candidates, like=loss)
        if len(best) > 1:
            self.notes.append(
                f"No validation loss was read, as it could be {_listed(best)}. {_how('val_loss')}"
            )
        return best[0] if len(best) == 1 else None

    def _counter(self, name: str, counters: list[str]) -> str | None:
        """A counter that was logged apart from a column cannot place it."""
        rows = self._columns[name].rows
        covering = (
            one for one in counters if 2 * np.isfinite(self._columns[one].at(rows)).sum() >= len(rows)
        )
        return next(covering, None) if len(rows) else None

    def _longest(self, names: list[str]) -> list[str]:
        """Without those that hold one value beside a curve, as the Trainer's closing train_loss does."""
        lengths = {name: len(self._columns[name].rows) for name in names}
        longest = max(lengths.values(), default=0)
        least = max(min(longest, 2), longest // 10 * self._sheet.is_printed)
        return [name for name in names if lengths[name] >= least]

    def _first(self, names: list[str]) -> str | None:
        return next(iter(self._longest(names)), None)

    def _logged(self, name: str) -> SheetColumn:
        """Some programs write NaN where nothing was logged. A run does not recover from most of its steps."""
        column = self._columns[name]
        gaps = np.isnan(column.values)
        filled = np.flatnonzero(~gaps)
        lengths = np.diff(filled, prepend=-1) - 1
        if 2 * np.count_nonzero(lengths) < max(len(filled), 4) or not lengths[:3].any():
            return column
        # A last gap that is far longer than the others is a real NaN.
        if len(gaps) - 1 - filled[-1] > 2 * lengths.max():
            gaps[filled[-1] + 1 + lengths.max() :] = False
        why = f"{name!r} is NaN between most of its numbers, which is read as nothing logged"
        self.notes.append(left_out(int(gaps.sum()), why))
        return column.where(~gaps)

    def _series(self, role: str, name: str) -> LoggedSeries:
        column = self._logged(name)
        if role == "val_loss" and len(column.rows) and not np.isfinite(column.values).any():
            self.notes.append(left_out(len(column.rows), f"{name!r} is never finite"))
            column = EMPTY
        # nanoGPT prints "iter 250" with the loss, and "step 250" with the validation loss.
        is_alike = log_columns.is_step(self.names.get("step", ""))
        own = self._counter(name, [one for one in self._columns if is_alike and log_columns.is_step(one)])
        other = self._columns[own] if own and not self._counter(name, [self.names["step"]]) else None
        return self.timeline.series(column, name, other)

    def _written_by(self) -> str | None:
        """By the names that these give their files and columns."""
        rate, path = self.names.get("lr", ""), self._path.absolute()
        is_dict = rate == "learning_rate" and {"loss", "epoch"} <= set(self._columns)
        if (
            "trainer_state" in path.name
            or rate == "train/learning_rate"
            or (is_dict and path.suffix != ".csv")
        ):
            return TRAINER
        is_lightning = "lightning_logs" in path.parts or path.name == "metrics.csv" or rate.startswith("lr-")
        return LIGHTNING if is_lightning else None

    def _find_hidden_nans(self) -> None:
        steps, loss = self.series["loss"]
        norm_steps, norms = self.series.get("grad_norm", EMPTY)
        ends_broken = not np.isfinite(norms[-1:]).all()
        start = int(np.flatnonzero(loss).max(initial=-1)) + 1
        # A loss that fell to 0 step by step was learned by heart, and a finite gradient rules out a NaN.
        drops = 0 < start < len(loss) - 1 and loss[start - 1] > 0.01 and "reward" not in self.series
        if self.written_by == TRAINER and start < len(loss) and (ends_broken or (drops and not len(norms))):
            self.notes.append(
                f"The loss is exactly 0 from step {steps[start]} on, which is how the Trainer logs a NaN."
            )
            loss = np.where(np.arange(len(loss)) < start, loss, np.nan)
        later = norm_steps > steps[-1]
        if later.sum() > 1 and not np.isfinite(norms[later]).any():
            self.notes.append(
                f"After step {steps[-1]} there is no loss and no finite gradient, which is read as NaN."
            )
            steps, loss = np.append(steps, norm_steps[later]), np.append(loss, np.full(later.sum(), np.nan))
        self.series["loss"] = steps, loss

    def _end(self, step: str | None) -> int:
        """The last step of any record, even of one whose cells are empty."""
        last = max(int(steps.max(initial=0)) for steps, _ in self.series.values())
        if not step or self._sheet.shares_its_steps or self.timeline.is_renumbered:
            return last
        rows = self._columns[step].rows
        return max(last, int(self.timeline.steps_of(rows[~self.timeline.is_abandoned(rows)]).max(initial=0)))

    def _error(self, problem: str, names: list[str], role: str, kind: type[RunError] = RunError) -> RunError:
        return kind(f"{self._path} {problem} {_listed(names) or 'none'}. {_how(role)}")


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


def _how(role: str) -> str:
    return f"Choose one with --{role.replace('_', '-')} NAME ({role}= in load_runs)."
