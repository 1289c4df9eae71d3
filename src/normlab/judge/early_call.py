"""How a run that is still training will end."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from normlab.judge.movement import movement
from normlab.judge.outcome import divergence, starvation
from normlab.judge.record import Record

# Right calls and all calls on held-out runs, by the share of the steps taken: the clear calls, then the close
# ones. scripts/scorecard.py measures them, and docs/outcomes.md has the method.
RELIABILITY = {
    0.1: ((65, 68), (13, 20)),
    0.25: ((60, 61), (20, 27)),
    0.5: ((74, 75), (9, 13)),
}
# A call is close if the expected final loss lies within so many nats of the margin.
_CLOSE = 0.1
# A loss that blew up by less than this factor falls back to the floor as the rate decays.
_NO_WAY_BACK = 100.0
_VERBS = {"learned": "learn", "stalled": "stall", "diverged": "diverge"}


@dataclass(frozen=True)
class EarlyCall:
    outcome: Literal["learned", "stalled", "diverged"]
    step: int
    planned: int
    is_close: bool = False

    @property
    def words(self) -> str:
        return f"{'may just' if self.is_close else 'will probably'} {_VERBS[self.outcome]}"

    @property
    def reliability(self) -> str:
        share = max(share for share in RELIABILITY if self.step >= int(share * self.planned))
        right, made = RELIABILITY[share][self.is_close]
        kind = "close" if self.is_close else "clear"
        return f"On small held-out runs, {right} of {made} {kind} calls made at {share:.0%} of the steps were right."

    @property
    def text(self) -> str:
        return f"Early call at step {self.step} of {self.planned}: this run {self.words}. {self.reliability}"


def early_call(record: Record) -> EarlyCall | None:
    """None before a tenth of the steps, and for a run without a floor or a planned number of steps."""
    step, planned = record.last, record.planned
    if record.setting("steps") is None or step < max(int(min(RELIABILITY) * planned), 2):
        return None
    if divergence(record):
        return EarlyCall("stalled" if _will_fall_back(record) else "diverged", step, planned)
    with np.errstate(all="ignore"):
        lead = -record.limits.margin - _final_gap(record)
    if not math.isfinite(lead):
        return None
    return EarlyCall("learned" if lead >= 0 else "stalled", step, planned, abs(lead) < _CLOSE)


def _will_fall_back(record: Record) -> bool:
    decays = record.setting("schedule.final") == 0 and record.last < record.planned
    bounded = (
        not record.broken()[-1] and record.recent(record.loss).max(initial=0) < _NO_WAY_BACK * record.loss[0]
    )
    return bool(decays and bounded)


def _final_gap(record: Record) -> float:
    """The expected final loss minus the floor. It is only fit to be held against the margin."""
    gaps, done = record.gaps(), record.last / record.planned
    gaps = gaps[np.isfinite(gaps)]
    if not (quarter := max(len(gaps) // 4, len(gaps) >= 2)):
        return math.nan
    now, before = float(gaps[-quarter:].mean()), float(gaps[-2 * quarter : -quarter].mean())
    # The fit left out runs that were this far ahead, which hardly ever fall back.
    if now < -record.limits.margin - _CLOSE - 0.05:
        return now
    gap, ahead = math.asinh(2 * _within(now, -0.5, 4)), -math.log(min(done, 0.5))
    length = math.log(_within(record.planned, 100, 600) / 300)
    moved = movement(record)
    pace = math.log(_within(moved.times_usual if moved else 1, 0.05, 10))
    entropy = record.grid("attn_entropy")[1][-1:]
    config = record.run.config
    # A logistic regression on small runs gave the factors.
    expected = (
        -0.238
        + 0.356 * gap
        - ahead * (0.103 + 0.093 * gap)
        - 0.241 * _within(math.asinh(2 * before) - gap, -0.3, 1)  # How fast the loss is falling.
        - length * (0.201 if config.get("objective") == "clm" else 0.27)
        + 0.143 * max(-pace, 0)  # Updates that are too small.
        + 0.059 * max(pace - math.log(2), 0) * ahead  # Updates that are too large.
        + 0.155 * math.log10(_within(starvation(record), 3, 1e3) / 3)
        + 0.168 * _within(5 * (0.2 - float(np.fmin.reduce(entropy, axis=None, initial=1))), 0, 1)
        - 0.152 * (config.get("optimizer") == "muon")
    )
    # The fit ends at half of the steps. From there on, less and less can change.
    return now + (expected - now) * _within(2 * (1 - done), 0, 1)


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
