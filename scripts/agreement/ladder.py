"""The ladder of results/agreement/PLAN.md: its pairs and rungs, the runs so far, and what follows from them."""

import contextlib
import csv
import hashlib
import json
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from scipy.stats import spearmanr

from normlab.ablations.rates import Tuned, paired, rate_ratio, tune, tune_beside
from normlab.ablations.trials import FRUGAL, TUNING_SEEDS, Side, Trial, TrialResult
from normlab.comparisons.intervals import Interval, interval
from normlab.config import Config
from normlab.config.keys import deciding_settings

HERE = Path(__file__).parent
RESULTS = HERE.parents[1] / "results" / "agreement"
COLUMNS = ("rung", "side", "lr", "seed", "loss", "outcome", "parameters", "cpu_s", "settings", "data_hash")
SEEDS, SEEDS_AT_THE_PROXY = 2, 4
MOST_SECONDS = 300
Row = dict[str, str]


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    winner: str
    new: Sequence[str] = ()
    old: Sequence[str] = ()
    firm: bool = False
    confirmed: dict[str, list[float]] = field(default_factory=dict)
    unconfirmed: dict[str, list[float]] = field(default_factory=dict)

    @property
    def published(self) -> float:
        reports = [*self.confirmed.values(), *self.unconfirmed.values()]
        return statistics.median(figure for figures in reports for figure in figures)

    @property
    def is_placement(self) -> bool:
        return any(setting.startswith("placement=") for setting in self.new)


def _read(name: str) -> dict:
    return yaml.safe_load((HERE / name).read_bytes())


PLAN = _read("rungs.yaml")
RUNGS = {name: (*PLAN["shared"], *own) for name, own in (PLAN["candidates"] | PLAN["suspects"]).items()}
CHOOSING, SCORING = (
    [Pair(name, **fields) for name, fields in _read("pairs.yaml")[half].items()]
    for half in ("choosing", "scoring")
)
MISSED = [pair for pair in CHOOSING if pair.name in PLAN["missed"]]


@dataclass(frozen=True)
class Measured:
    pair: Pair
    difference: Interval
    new: Tuned
    old: Tuned

    @property
    def is_right(self) -> bool | None:
        """None where the papers find a tie."""
        if self.pair.winner == "tie":
            return None
        return self.difference.mean < 0 if self.pair.winner == "new" else self.difference.mean > 0


@dataclass(frozen=True)
class Scores:
    right: int
    guessed: int
    """By always saying that the new one wins."""
    decided: int
    correlation: float
    placements: int
    firm_misses: list[str]

    @classmethod
    def of(cls, measured: Sequence[Measured]) -> "Scores":
        decided = [one for one in measured if one.is_right is not None]
        points = [(one.pair.published, one.difference.mean) for one in measured if one.pair.is_placement]
        misses = [one for one in decided if not one.is_right and one.difference.excludes_zero]
        return cls(
            sum(bool(one.is_right) for one in decided),
            sum(one.pair.winner == "new" for one in decided),
            len(decided),
            float(spearmanr(points).statistic),
            len(points),
            [one.pair.name for one in misses if one.pair.firm],
        )

    @property
    def merit(self) -> float:
        return (self.right / self.decided + self.correlation) / 2


class Missing(Exception):
    """A run that the answer needs has not been trained."""


def side_of(rung: str, change: Sequence[str]) -> Side:
    return (*FRUGAL, "checkpoint.every=0", *RUNGS[rung], *change)


def fingerprint(config: Config) -> str:
    """Differs once a default has changed. The probes are off, so theirs do not count."""
    settings = {key: value for key, value in config.flat().items() if not key.startswith("probe.")}
    return hashlib.sha256(json.dumps(deciding_settings(settings), sort_keys=True).encode()).hexdigest()[:8]


@cache
def _ratio(change: Side) -> float:
    return rate_ratio((*PLAN["shared"], *change), tuple(PLAN["shared"]))


class Ladder:
    def __init__(self, path: Path, train: Callable[[Trial], Row] | None = None) -> None:
        """Without `train`, a run that the file lacks raises Missing."""
        self._path, self._train = path, train
        self.rows = self._read()

    def _read(self) -> dict[tuple[str, str, float, int], Row]:
        lines = self._path.read_text(encoding="utf-8").splitlines() if self._path.exists() else []
        return {self._key(row): row for row in csv.DictReader(lines)}

    def _lock(self, *work: object) -> FileLock:
        name = hashlib.sha256(repr((self._path.resolve(), work)).encode()).hexdigest()[:16]
        return FileLock(Path(tempfile.gettempdir(), f"normlab-ladder-{name}.lock"))

    @staticmethod
    def _key(row: Row) -> tuple[str, str, float, int]:
        return row["rung"], row["side"], float(row["lr"]), int(row["seed"])

    def _result(self, rung: str, trial: Trial) -> TrialResult:
        side = " ".join(trial.side[len(side_of(rung, ())) :]) or "baseline"
        name = {"rung": rung, "side": side, "lr": str(trial.rate), "seed": str(trial.seed)}
        if (key := self._key(name)) not in self.rows:
            if self._train is None:
                raise Missing
            with self._lock(key):
                self.rows = self._read()
                if key not in self.rows:
                    self._append(name | self._train(trial))
        return TrialResult(float(self.rows[key]["loss"]), self.rows[key]["outcome"] == "learned")

    def _append(self, row: Row) -> None:
        self.rows[self._key(row)] = row
        with self._lock(), self._path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerow(row)

    def measure(self, rung: str, pair: Pair, seeds: int = SEEDS) -> Measured:
        def train(trials: Sequence[Trial]) -> list[TrialResult]:
            return [self._result(rung, trial) for trial in trials]

        def tuned(change: Sequence[str]) -> Tuned:
            side, ratio = side_of(rung, change), _ratio(tuple(change))
            return tune_beside(train, side, baseline, ratio, TUNING_SEEDS[:1]) if change else baseline

        [baseline] = tune(train, [(side_of(rung, ()), PLAN["first_rate"])], TUNING_SEEDS[:1])
        new, old = tuned(pair.new), tuned(pair.old)
        results = paired(train, (new.side, new.rate), (old.side, old.rate), seeds)
        return Measured(pair, interval(ours.loss - theirs.loss for ours, theirs in results), new, old)

    def climb(self) -> Iterator[tuple[str, Measured]]:
        """Every pair of every stage, except those that another process is training."""
        for rung, pairs, seeds in self.stages():
            for pair in pairs:
                with contextlib.suppress(Timeout), self._lock(rung, pair.name).acquire(timeout=0):
                    yield rung, self.measure(rung, pair, seeds)

    def has_begun(self, rung: str, pairs: Sequence[Pair]) -> bool:
        sides = {" ".join([*pair.new, *pair.old]) for pair in pairs}
        return any(row["rung"] == rung and row["side"] in sides for row in self.rows.values())

    def baseline_runs(self, rung: str) -> list[Row]:
        return [row for row in self.rows.values() if (row["rung"], row["side"]) == (rung, "baseline")]

    def seconds(self, rung: str) -> float:
        return statistics.median(float(row["cpu_s"]) for row in self.baseline_runs(rung))

    def proxy(self) -> str:
        """The plan's choice, which reads the choosing half alone."""
        merits = {}
        for rung in PLAN["candidates"]:
            measured = [self.measure(rung, pair) for pair in CHOOSING]
            firm_are_right = all(one.is_right for one in measured if one.pair.firm)
            learns = measured[0].old.learned and rung not in PLAN["ruled_out"]
            if learns and firm_are_right and self.seconds(rung) <= MOST_SECONDS:
                merits[rung] = round(Scores.of(measured).merit, 9), -self.seconds(rung)
        return max(merits, key=merits.__getitem__)

    def stages(self) -> Iterator[tuple[str, list[Pair], int]]:
        """A rung, its pairs and their number of seeds, in the order of training."""
        yield from ((rung, CHOOSING, SEEDS) for rung in PLAN["candidates"])
        yield self.proxy(), [*SCORING, *CHOOSING], SEEDS_AT_THE_PROXY
        yield from ((rung, SCORING, SEEDS) for rung in PLAN["also_scored"])
        yield from ((rung, MISSED, SEEDS) for rung in PLAN["suspects"])
