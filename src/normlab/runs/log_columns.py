"""What a name in another tool's log stands for: the step, the loss, the rate, the reward and so on."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

# A chart exported from W&B names its columns "run - metric".
RUN_SEPARATOR = " - "
PROGRESS_BAR = "progress bar"
_VALIDATION = {"val", "valid", "validation", "validate", "validating", "eval", "evaluation", "dev"}
HELD_OUT = ("test", "testing", *sorted(_VALIDATION))
SPLITS = ("train", "training", *HELD_OUT)
_TRAINING = {"train", "training", "trainer", "tr", "metric", "metrics", "losses"}
_POLICY = {"actor", "policy", "pg"}
_LOSS = {"loss", "losses", "nll"}
# Words that say how often a value was logged, from the most often to the least.
_PERIODS = ({"step", "batch", "iter"}, {"epoch", "avg", "mean", "average"})
_NO_LOSS = {"scale", "scaler", "scaling", "weight", "coef", "best", "min", "max", "std", "time", "vs", "ppl"}
_NO_LOSS |= {"every", "interval", "smoothing", "factor"}
# W&B's own Step counts calls of log(), so a framework's global step comes before it.
_STEP_NAMES = (
    *("global step", "global steps", "num updates", "step", "steps", "current steps", "current step"),
    *("iteration", "iter", "iters", "iter num", "it", "update", "updates"),
)
_OTHER_COUNTERS = ("batch", "batch idx", "episode", "s", PROGRESS_BAR, "epoch", "epochs")
_RUN_NAMES = {"run", "run name", "run id", "experiment", "model", "seed", "trial", "fold"}
# llm.c's log file has these.
_SHORT = {"trl": "train loss", "tel": "val loss"}


@dataclass(frozen=True)
class ColumnChoice:
    """The columns that the user has named, and the run if a log holds several."""

    loss: str | None = None
    val_loss: str | None = None
    step: str | None = None
    run: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.loss, self.val_loss, self.step)))


@lru_cache(4096)
def plain(column: str) -> str:
    return " ".join(word for word in _words(column) if word not in _TRAINING - {"metric"})


def step_columns(columns: Iterable[str]) -> list[str]:
    """The likeliest first."""
    names = {column: plain(column) for column in columns}
    return [column for name in (*_STEP_NAMES, *_OTHER_COUNTERS) for column in names if names[column] == name]


def is_step(column: str) -> bool:
    return plain(column) in _STEP_NAMES


def is_counter(column: str) -> bool:
    return plain(column) in (*_STEP_NAMES, *_OTHER_COUNTERS)


@lru_cache(4096)
def printed_counter(words: str) -> str | None:
    """The counter that a printed phrase ends with: "INFO step" is one, and "time per step" is none."""
    *rest, last = words.split(" ")
    if rest and is_counter(pair := f"{rest[-1]} {last}") and " " in plain(pair):
        return pair
    # "warmup steps" and "total epochs" are settings.
    is_setting = rest and (last.endswith("s") or rest[-1].lower() in ("per", "each", "best", "micro"))
    return last if is_counter(last) and not is_setting else None


def names_runs(column: str) -> bool:
    return plain(column) in _RUN_NAMES


@lru_cache(4096)
def is_a_loss(column: str) -> bool:
    words = set(_words(column))
    return bool(words & _LOSS) and not words & _NO_LOSS


@lru_cache(4096)
def has_a_role(column: str) -> bool:
    finders = (step_columns, rate_columns, *OTHER_ROLES.values())
    return is_a_loss(column) or plain(column) == "seed" or any(find([column]) for find in finders)


def loss_columns(columns: Iterable[str], validation: bool = False) -> list[str]:
    words = {column: set(_words(column)) for column in columns}
    losses = list(filter(is_a_loss, words))
    if not validation:
        return [column for column in losses if not words[column] & set(HELD_OUT)]
    held_out = [column for column in losses if words[column] & _VALIDATION]
    return held_out or [column for column in losses if words[column] & {"test", "testing"}]


def plainest(losses: list[str], like: str | None = None) -> list[str]:
    """Those that tie for the main loss: train/loss comes before train/total_loss, and that before a part.

    A validation loss is first of all the one that is named `like` the training loss.
    """

    def rank(column: str) -> tuple[bool, ...]:
        part = _part(column)
        is_averaged = not _PERIODS[1].isdisjoint(_words(column))
        # Lightning counts the steps of val_loss_step by validation batches.
        return (
            like is None or part != _part(like),
            bool(part - {"total"}),
            bool(part),
            not part <= _POLICY,
            is_averaged == (not like),
        )

    return _best(losses, rank)


def differ(losses: list[str]) -> bool:
    return any(_part(loss) != _part(losses[0]) for loss in losses)


def rate_columns(columns: Iterable[str]) -> list[str]:
    def is_rate(words: list[str]) -> bool:
        named = "lr" in words or {"learning", "rate"} <= set(words)
        return named and {"momentum", "decay", "loss", "scale", "critic"}.isdisjoint(words)

    return [column for column in columns if is_rate(_words(column))]


def _named(core: list[set[str]], beside: set[str]) -> Callable[[Iterable[str]], list[str]]:
    """Finds the columns whose words are one of `core`, and otherwise only such as `beside`. The likeliest first."""

    def find(columns: Iterable[str]) -> list[str]:
        rest = {column: set(_words(column)) - beside - _TRAINING for column in columns}
        return [column for words in core for column in rest if rest[column] == words]

    return find


OTHER_ROLES = {
    # The norm of the whole gradient, and not that of a layer. llm.c calls it just "norm".
    "grad_norm": _named(
        [{"grad", "norm"}, {"gradient", "norm"}, {"gnorm"}, {"gradnorm"}, {"norm"}],
        {*_PERIODS[0], *_POLICY, "total", "global", "optim", "l2", "2", "0"},
    ),
    # DPO's rewards/chosen is none: its loss should fall.
    "reward": _named(
        [{"reward"}, {"rewards"}, {"rlhf", "reward"}, {"ep", "rew"}, {"episodic", "return"}],
        {
            "mean",
            "avg",
            "average",
            "total",
            "critic",
            "objective",
            "env",
            "rollout",
            "charts",
            "episode",
            "raw",
        },
    ),
    "kl": _named(
        [{"kl"}, {"kl", "loss"}, {"kl", "div"}, {"kl", "divergence"}, {"ppo", "kl"}, {"approx", "kl"}],
        {*_POLICY, "mean", "avg", "objective", "critic"},
    ),
}


def _part(column: str) -> set[str]:
    """What a name says beyond "a loss", such as {"aux"}."""
    return set(_words(column)).difference(_TRAINING, _VALIDATION, {"test", "testing", "loss"}, *_PERIODS)


def _best(columns: list[str], rank: Callable[[str], tuple[bool, ...]]) -> list[str]:
    first = min(map(rank, columns), default=None)
    return [column for column in columns if rank(column) == first]


def _words(column: str) -> list[str]:
    # A second column of one name has a number after it.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])| \(\d+\)$", " ", _SHORT.get(column, column))
    return re.findall(r"[^\W_]+", name.lower())
