"""How a run that is still training will end: has its loss blown up, and is it under the floor yet?"""

from dataclasses import dataclass
from typing import Literal

from normlab.judge.outcome import divergence
from normlab.judge.record import Record

# Of so many small runs, those for which the floor told rightly whether they would learn, by the share of the steps
# taken. scripts/scorecard.py measures them.
SCORED_RUNS, RIGHT = 88, {0.25: 67, 0.5: 83}
# A loss that blew up by less than this factor falls back to the floor as the rate decays.
_NO_WAY_BACK = 100.0
_VERBS = {"learned": "learn", "stalled": "stall", "diverged": "diverge"}


@dataclass(frozen=True)
class EarlyCall:
    outcome: Literal["learned", "stalled", "diverged"]
    step: int
    planned: int
    blew_up: bool = False

    @property
    def is_tentative(self) -> bool:
        """Many runs that learn pass the floor only towards half of their steps."""
        return self.outcome == "stalled" and not self.blew_up and self.step < self.planned // 2

    @property
    def words(self) -> str:
        return f"{'may' if self.is_tentative else 'will probably'} {_VERBS[self.outcome]}"

    @property
    def reliability(self) -> str:
        if self.blew_up:
            return "The loss has blown up, or a step was not finite."
        share = max(share for share in RIGHT if self.step >= int(share * self.planned))
        return (
            f"This asks whether the loss is under the floor yet, which at {share:.0%} of the steps was right for "
            f"{RIGHT[share]} of {SCORED_RUNS} small runs."
        )

    @property
    def text(self) -> str:
        return f"Early call at step {self.step} of {self.planned}: this run {self.words}. {self.reliability}"


def early_call(record: Record) -> EarlyCall | None:
    """None before a quarter of the steps, and for a run without a floor or a planned number of steps."""
    step, planned = record.last, record.planned
    if record.setting("steps") is None or step < max(int(min(RIGHT) * planned), 2):
        return None
    if divergence(record):
        return EarlyCall("stalled" if _will_fall_back(record) else "diverged", step, planned, blew_up=True)
    if (gap := record.gap()) is None:
        return None
    # Over the second half of the run, the bar moves from the floor to the margin by which the end is judged.
    needed = record.limits.margin * max(0, 2 * step / planned - 1)
    return EarlyCall("learned" if gap < -needed else "stalled", step, planned)


def _will_fall_back(record: Record) -> bool:
    decays = record.setting("schedule.final") == 0 and record.last < record.planned
    bounded = (
        not record.broken()[-1] and record.recent(record.loss).max(initial=0) < _NO_WAY_BACK * record.loss[0]
    )
    return bool(decays and bounded)
