"""The trial itself: tune both sides, confirm on fresh seeds, then try to overturn the result."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from normlab.ablations import stopping
from normlab.ablations.controls import controls
from normlab.ablations.design import Design, Variant
from normlab.ablations.rates import Tuned, paired, tune, tune_beside
from normlab.ablations.stopping import FAILURES, TIE, Estimate, Standing
from normlab.ablations.trials import TUNING_SEEDS, Train, TrialResult
from normlab.comparisons.intervals import Interval

# Nats. A run this far behind has failed; one that is nearer may only have missed the margin for learning.
_FAR_BEHIND = 0.25
# A rate that came this near the best in tuning may have lost by chance.
_CLOSE_CALL = 0.03


@dataclass(frozen=True)
class VariantCheck:
    variant: Variant
    rates: tuple[float, float]
    standing: Standing
    difference: Interval | None


@dataclass
class Ablation:
    design: Design
    change: Tuned
    baseline: Tuned
    verdict: Literal["better", "worse", "tie", "depends", "undecided"] = "undecided"
    as_set_up: str = "undecided"
    """The verdict before the checks."""
    reason: str = ""
    depends_on: list[str] = field(default_factory=list)
    difference: Interval | None = None
    pairs: list[tuple[TrialResult, TrialResult]] = field(default_factory=list)
    checks: list[VariantCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def extra_time(self) -> float | None:
        """The share by which the change's step is longer."""
        ratios = [ours.step_seconds / theirs.step_seconds for ours, theirs in self.pairs]
        known = [ratio for ratio in ratios if ratio > 0]
        return statistics.median(known) - 1 if known else None


def ablate(
    design: Design, train: Train, repeats_text: bool = False, say: Callable[[str], None] = lambda stage: None
) -> Ablation:
    """With `repeats_text`, a verdict must also hold on the training loss."""
    say("Searching for the baseline's rate.")
    [baseline] = tune(train, [(design.baseline, design.first_rate)], TUNING_SEEDS)
    say("Searching for the change's rate.")
    change = tune_beside(train, design.change, baseline, design.ratio, TUNING_SEEDS)
    found = Ablation(design, change, baseline, notes=list(design.notes))
    main = None
    if not (change.learned and baseline.learned):
        main = _judge_dead(found)
    elif not (change.is_inside and baseline.is_inside):
        found.reason = (
            "A side's best rate lies at the end of the search. Start it elsewhere with --on lr=RATE."
        )
    else:
        say("Confirming on fresh seeds.")
        main = _confirm(found, train)
    found.as_set_up = found.verdict
    if main and main.verdict != "undecided":
        found.checks = list(_Checks(found, train, main, say).all(repeats_text))
        _weigh_checks(found)
    return found


def _judge_dead(found: Ablation) -> Estimate | None:
    """The gap in tuning guides the checks, but is no difference to report: one side has no best rate."""
    ours, theirs = found.change, found.baseline
    dead, alive, name = (theirs, ours, "baseline") if ours.learned else (ours, theirs, "change")
    if not (alive.learned and dead.loss - alive.loss > _FAR_BEHIND):
        found.reason = "These runs learn too little to be compared. Raise steps after --on."
        return None
    gap = Interval(ours.loss - theirs.loss, None, len(TUNING_SEEDS))
    main = Estimate("better" if ours.learned else "worse", gap, 0)
    found.verdict = main.verdict
    found.reason = (
        f"The {name} learned at none of {len(dead.scores)} rates from {min(dead.scores):g} to "
        f"{max(dead.scores):g}, and the other side did."
    )
    return main


def _confirm(found: Ablation, train: Train) -> Estimate:
    ours, theirs = found.change, found.baseline

    def differences(seeds: int) -> list[float]:
        found.pairs = paired(train, (ours.side, ours.rate), (theirs.side, theirs.rate), seeds)
        return [change.loss - baseline.loss for change, baseline in found.pairs]

    main = stopping.estimate(differences)
    found.verdict, found.difference = main.verdict, main.interval
    failures = []
    for name, tuned, runs in zip(
        ("change", "baseline"), (ours, theirs), zip(*found.pairs, strict=True), strict=True
    ):
        if failed := sum(not run.learned and run.loss > tuned.loss + _FAR_BEHIND for run in runs):
            failures.append(f"The {name} failed to learn on {failed} of {len(runs)} seeds.")
    if failures and main.verdict == "undecided":
        found.verdict, found.depends_on, found.reason = "depends", ["seed"], " ".join(failures)
        return main
    found.notes += failures
    found.reason = {
        "better": "The change reaches a lower loss.",
        "worse": "The change reaches a higher loss.",
        "tie": f"The losses differ by less than {TIE} nats.",
        "undecided": f"{main.interval.n} seeds show neither a difference of {TIE} nats or more, nor a tie.",
    }[main.verdict]
    return main


@dataclass(frozen=True)
class _Checks:
    found: Ablation
    train: Train
    main: Estimate
    say: Callable[[str], None]

    def all(self, repeats_text: bool) -> Iterator[VariantCheck]:
        design, rates = self.found.design, (self.found.change.rate, self.found.baseline.rate)
        if repeats_text:
            variant = Variant("on the training loss", "repeated text", "", design.change, design.baseline)
            yield self._check(variant, rates, lambda run: run.train_loss)
        if self.main.verdict != "tie":
            yield from self._at_the_winners_rate()
        for variant in design.lengths:
            self.say(f"Checking {variant.name}.")
            kept = self._check(variant, rates)
            # The best rate moves little with the length, so it is searched again only before it overturns a verdict.
            yield self._retuned(variant) if kept.standing in (*FAILURES, "unclear") else kept
        for variant in design.inits:
            self.say(f"Checking {variant.name}.")
            yield self._retuned(variant)
        if self.main.verdict == "better":
            self.say("Measuring how both sides start.")
            needed, notes = controls(design, self.train)
            self.found.notes += notes
            for variant in needed:
                self.say(f"Checking {variant.name}.")
                [control] = tune(self.train, [(variant.baseline, rates[1])], TUNING_SEEDS)
                yield self._control(variant, (rates[0], control.rate))

    def _at_the_winners_rate(self) -> Iterator[VariantCheck]:
        """Fresh seeds would confirm, as a real difference, a rate that was chosen badly by chance."""
        ours, theirs = self.found.change, self.found.baseline
        winner, loser = (ours, theirs) if self.main.verdict == "better" else (theirs, ours)
        score = loser.scores.get(winner.rate)
        if winner.rate != loser.rate and score and score.learned and score.loss - loser.loss < _CLOSE_CALL:
            self.say("Checking both sides at one rate.")
            variant = Variant("at the winner's rate", "rate", "", ours.side, theirs.side)
            yield self._control(variant, (winner.rate, winner.rate))

    def _retuned(self, variant: Variant) -> VariantCheck:
        firsts = [(variant.change, self.found.change.rate), (variant.baseline, self.found.baseline.rate)]
        ours, theirs = tune(self.train, firsts, TUNING_SEEDS[:1])
        return self._check(variant, (ours.rate, theirs.rate))

    def _control(self, variant: Variant, rates: tuple[float, float]) -> VariantCheck:
        """The right sign alone is not enough here: a control that is as good has it half of the time."""
        made = self._check(variant, rates)
        return (
            VariantCheck(variant, rates, "unclear", made.difference)
            if made.standing == "within noise"
            else made
        )

    def _check(
        self,
        variant: Variant,
        rates: tuple[float, float],
        loss: Callable[[TrialResult], float] = lambda run: run.loss,
    ) -> VariantCheck:
        def pairs(seeds: int) -> list[tuple[TrialResult, TrialResult]]:
            return paired(self.train, (variant.change, rates[0]), (variant.baseline, rates[1]), seeds)

        if not any(run.learned for pair in pairs(stopping.CHECK_LOOKS[0]) for run in pair):
            return VariantCheck(variant, rates, "no run learned", None)
        standing, difference = stopping.check(
            lambda seeds: [loss(ours) - loss(theirs) for ours, theirs in pairs(seeds)], self.main
        )
        return VariantCheck(variant, rates, standing, difference)


def _weigh_checks(found: Ablation) -> None:
    if failed := [check for check in found.checks if check.standing in FAILURES]:
        found.verdict = "depends"
        found.depends_on = list(dict.fromkeys(check.variant.factor for check in failed))
        but = ", and ".join(f"{check.standing} {check.variant.name}" for check in failed)
        found.reason += f" But the result {but}."
    elif unclear := [check.variant.name for check in found.checks if check.standing == "unclear"]:
        found.verdict = "undecided"
        found.reason += f" But that could not be confirmed {' or '.join(unclear)}."
