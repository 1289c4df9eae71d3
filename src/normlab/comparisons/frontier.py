"""The highest learning rate that each configuration survives, read from runs that differ in `lr`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from normlab.comparisons.groups import RECOVERED, ending, final_loss, shown_ending
from normlab.config import meaning_of
from normlab.judge.collapse import collapsed
from normlab.judge.record import number, thresholds_of
from normlab.runs import Run


def varies_within_a_cell(key: str) -> bool:
    return key in ("lr", "stop_dead") or meaning_of(key).decides != "record"


def whole_loss(run: Run) -> float:
    """Infinite for a run that diverged or was stopped as dead, whose loss is not that of a whole run."""
    loss = final_loss(run)
    return math.inf if loss is None or run.summary["status"] == "stopped" else loss


@dataclass(frozen=True)
class Bracket:
    settings: dict[str, Any]
    """What the cell's runs share. Each seed is a cell of its own."""
    learned: float | None
    """The highest rate that learned."""
    collapsed: float | None
    """The lowest rate above that one which broke the run. A rate too low to learn in time does not count."""
    runs: list[Run]
    """The cell's runs that have ended, by rate."""

    @property
    def fails(self) -> float | None:
        """The next rate that was tried above the highest that learned."""
        rates = (run.config["lr"] for run in self.runs)
        return next((rate for rate in rates if self.learned and rate > self.learned), None)

    @property
    def best(self) -> float | None:
        """The rate with the lowest validation loss, among those that learned."""
        learned = [run for run in self.runs if run.summary["outcome"] == "learned"]
        return min(learned, key=whole_loss).config["lr"] if learned else None

    @property
    def blew_up(self) -> bool:
        """Whether the highest rate that learned did so only after a blow-up."""
        return any(run.config["lr"] == self.learned and shown_ending(run) == RECOVERED for run in self.runs)

    def describe(self) -> str:
        if self.learned is None and self.collapsed is None:
            return "no rate learned, and none collapsed"
        collapses = f"collapses at {self.collapsed or 0:.3g}" + " in an undecided run" * any(
            run.config["lr"] == self.collapsed and ending(run) == "undecided" for run in self.runs
        )
        if self.learned is None:
            return f"no rate learned; {collapses}"
        learns = f"learns at {self.learned:.3g}" + " after a blow-up" * self.blew_up
        if self.collapsed is None:
            return f"{learns}; no higher rate collapsed"
        return f"{learns}, {collapses}"


def brackets(runs: Iterable[Run]) -> list[Bracket]:
    """One bracket for each set of runs that differ only in the rate. Runs that have not ended say nothing."""
    cells = defaultdict(list)
    for run in runs:
        if run.summary["status"] in ("finished", "stopped") and number(run.config.get("lr")):
            # No setting shows these. A branch took its first steps at its parent's rate.
            origin = [run.summary.get(key) for key in ("data_hash", "code_hash", "parent")]
            # Outcomes under different margins do not make one bracket.
            cells[repr([sorted(_shared(run).items()), origin, thresholds_of(run).margin])].append(run)
    return [_bracket(sorted(cell, key=lambda run: run.config["lr"])) for cell in cells.values()]


def _shared(run: Run) -> dict[str, Any]:
    return {str(key): value for key, value in run.config.items() if not varies_within_a_cell(str(key))}


def _bracket(runs: list[Run]) -> Bracket:
    learned = max((run.config["lr"] for run in runs if run.summary["outcome"] == "learned"), default=None)
    higher = (run for run in runs if run.config["lr"] > (learned or 0))
    broken = next((run.config["lr"] for run in higher if collapsed(run)), None)
    return Bracket(_shared(runs[0]), learned, broken, runs)
