"""Which column of another tool's log is the step, the loss, the validation loss, the rate or the gradient norm."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

_TRAINING = {"train", "training", "trainer", "tr", "metric", "metrics", "losses"}
_VALIDATION = {"val", "valid", "validation", "eval", "evaluation", "dev"}
_LOSS = {"loss", "nll"}
# Words that say how often a value was logged, from the most often to the least.
_PERIODS = ({"step", "batch", "iter"}, {"epoch", "avg", "mean", "average"})
_NO_LOSS = {"scale", "scaler", "scaling", "weight", "coef", "best", "min", "max", "std", "time", "vs"}
# W&B's own Step counts calls of log(), so a framework's global step comes before it.
_STEP_NAMES = ("global step", "step", "steps", "iteration", "iter", "iters", "it", "num updates", "update")
# A chart exported from W&B names its columns "run - metric", and adds each one's range.
_RUN_SEPARATOR = " - "
_RANGE_SUFFIXES = ("__MIN", "__MAX")


@dataclass(frozen=True)
class ColumnChoice:
    """The columns that the user has named."""

    loss: str | None = None
    val_loss: str | None = None
    step: str | None = None


def split_by_run(columns: Iterable[str]) -> dict[str, list[str]]:
    """The columns of each run in a W&B export, with those that they share. Any other log is one run, ""."""
    kept = [column for column in columns if not column.endswith(_RANGE_SUFFIXES)]
    owners = {column: column.rpartition(_RUN_SEPARATOR)[0] for column in kept}
    if not (runs := dict.fromkeys(owner for owner in owners.values() if owner)):
        return {"": kept}
    return {run: [column for column in kept if owners[column] in (run, "")] for run in runs}


def step_columns(columns: Iterable[str]) -> list[str]:
    """The likeliest first."""
    names = {column: " ".join(w for w in _words(column) if w not in _TRAINING) for column in columns}
    return [column for name in (*_STEP_NAMES, "epoch") for column in names if names[column] == name]


def loss_columns(columns: Iterable[str], validation: bool = False) -> list[str]:
    words = {column: set(_words(column)) for column in columns}
    losses = [column for column in words if words[column] & _LOSS and not words[column] & _NO_LOSS]
    if not validation:
        return [column for column in losses if not words[column] & {*_VALIDATION, "test"}]
    held_out = [column for column in losses if words[column] & _VALIDATION]
    return held_out or [column for column in losses if "test" in words[column]]


def plainest(losses: list[str], like: str | None = None) -> list[str]:
    """Those that tie for the main loss: train/loss comes before train/total_loss, and that before a part.

    A validation loss is first of all the one that is named `like` the training loss.
    """

    def rank(column: str) -> tuple[bool, bool, bool, bool]:
        part = _part(column)
        is_averaged = not _PERIODS[1].isdisjoint(_words(column))
        # Lightning counts the steps of val_loss_step by validation batches.
        return (
            like is None or part != _part(like),
            bool(part - {"total"}),
            bool(part),
            is_averaged == (not like),
        )

    return _best(losses, rank)


def rate_columns(columns: Iterable[str]) -> list[str]:
    def is_rate(words: list[str]) -> bool:
        named = "lr" in words or {"learning", "rate"} <= set(words)
        return named and {"momentum", "decay", "loss", "scale"}.isdisjoint(words)

    return [column for column in columns if is_rate(_words(column))]


def gradient_columns(columns: Iterable[str]) -> list[str]:
    """The norms of the whole gradient, and not those of single layers."""
    allowed = {*_TRAINING, *_PERIODS[0], "total", "global", "optim", "l2", "2", "0", "norm"}
    names = {column: set(_words(column)) for column in columns}
    return [
        column
        for column, words in names.items()
        if words - allowed in ({"gnorm"}, {"gradnorm"})
        or ("norm" in words and words - allowed in ({"grad"}, {"gradient"}))
    ]


def _part(column: str) -> set[str]:
    """What a name says beyond "a loss", such as {"aux"}."""
    return set(_words(column)).difference(_TRAINING, _VALIDATION, {"test", "loss"}, *_PERIODS)


def _best(columns: list[str], rank: Callable[[str], tuple[bool, ...]]) -> list[str]:
    first = min(map(rank, columns), default=None)
    return [column for column in columns if rank(column) == first]


def _words(column: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.rpartition(_RUN_SEPARATOR)[2])
    return re.findall(r"[^\W_]+", name.lower())
