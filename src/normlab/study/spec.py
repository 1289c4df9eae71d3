"""The `study` block of an experiment file. It fixes the tests before any run is made."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from normlab.config.section import Positive, Section, Whole

Settings = dict[str, Any]


class Check(Section):
    """A measure of one cell, or its difference from another's by seed, must lie between two bounds."""

    label: str
    measure: str = "loss"
    part: str | None = None
    of: Settings
    minus: Settings | None = None
    """Only what differs from `of`."""
    above: float | None = None
    below: float | None = None
    premise: bool = False
    """Without it the claim cannot be tested, so its failure refutes nothing."""

    @model_validator(mode="after")
    def _have_a_bound(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("a check needs `above`, `below` or both")
        return self


class Claim(Section):
    claim: str
    refuted_if: str
    checks: list[Check]

    @model_validator(mode="after")
    def _test_something(self) -> Self:
        if all(check.premise for check in self.checks):
            raise ValueError("a claim needs a check that is no premise")
        return self


class Tuning(Section):
    """Every cell tries the same rates on one seed, and then runs its own seeds at its best."""

    rates: list[Positive] = Field(min_length=2)
    seed: Whole = 0
    stop_dead: bool = True
    """A run that is clearly dead cannot have the best rate."""


class Drawing(Section):
    kind: Literal["over_time", "against_depth", "loss_against", "frontier"]
    caption: str
    part: str | None = None
    where: Settings = Field(default_factory=dict)
    tuning: bool = False
    """Draw the runs that chose the rates."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the function of that name in normlab.report.figures."""


class Study(Section):
    question: str
    design: str
    claims: list[Claim]
    tune: Tuning | None = None
    figures: dict[str, Drawing] = Field(default_factory=dict)
    scan: bool = False
    """Measure at initialisation, as `normlab scan` does, and do not train."""
    ranking: bool = False
