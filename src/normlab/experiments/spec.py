"""The `study` block of an experiment file: its claims, and what would refute them."""

import inspect
import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from normlab.config import Config
from normlab.config.section import Positive, Section, Whole


def _known(settings: dict[str, Any]) -> dict[str, Any]:
    for key in settings:
        if key.partition(".")[0] not in Config.model_fields:
            raise ValueError(f"there is no setting {key}")
    return settings


Settings = Annotated[dict[str, Any], AfterValidator(_known)]
Rates = Annotated[list[Positive], Field(min_length=2)]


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

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.above is None else self.above, math.inf if self.below is None else self.below

    @property
    def sides(self) -> list[dict[str, Any]]:
        """The settings that pick each of its cells."""
        return [self.of] if self.minus is None else [self.of, self.of | self.minus]

    @model_validator(mode="after")
    def _have_a_bound(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("a check needs `above`, `below` or both")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"nothing lies above {self.above:g} and below {self.below:g}")
        return self


class Claim(Section):
    claim: str
    refuted_if: str
    checks: list[Check]
    paper: str = ""
    """The paper that this claim replicates."""
    expected: str = ""
    """That paper's result, in words."""
    comment: str = ""
    """How to read the verdict."""
    depends: str = ""
    """Another set-up that gives another verdict."""
    hindsight: str = ""
    """What in the checks was chosen after seeing results."""

    @model_validator(mode="after")
    def _test_something(self) -> Self:
        if bool(self.paper) != bool(self.expected):
            raise ValueError("a replication needs both `paper` and `expected`")
        if all(check.premise for check in self.checks):
            raise ValueError("a claim needs a check that is no premise")
        return self


class Tuning(Section):
    """Every cell tries the same rates on the same seeds, and then runs its own seeds at its best."""

    rates: Rates
    part_rates: dict[str, Rates] = Field(default_factory=dict)
    """Other rates for some parts, such as those with another optimiser."""
    seeds: list[Whole] = Field(default=[0], min_length=1)
    stop_dead: bool = True
    """A run that is clearly dead cannot have the best rate."""
    back_off: float = Field(default=0, ge=0)
    """If the rate above the best fails, the one below is taken where it costs no more than so many nats."""


class Drawing(Section):
    kind: Literal["over_time", "against_depth", "loss_against", "frontier"]
    caption: str
    part: str | None = None
    where: Settings = Field(default_factory=dict)
    tuning: bool = False
    """Draw the runs that chose the rates."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the function of that name in normlab.report.figures."""

    @model_validator(mode="after")
    def _have_known_options(self) -> Self:
        from normlab.report import figures

        _, *known = inspect.signature(getattr(figures, self.kind)).parameters
        if unknown := [name for name in self.options if name not in known]:
            raise ValueError(f"{self.kind} has no option {unknown[0]}; it takes {', '.join(known) or 'none'}")
        return self


class Study(Section):
    question: str
    design: str
    hindsight: str = ""
    """What in the set-up was chosen after seeing results."""
    text: str = ""
    """The name of the training text. A claim that another study makes in the same words is then a repeat."""
    claims: list[Claim]
    tune: Tuning | None = None
    figures: dict[str, Drawing] = Field(default_factory=dict)
    scan: bool = False
    """Measure at initialisation, as `normlab scan` does, and do not train."""
    ranking: bool = False
    baseline: Settings | None = None
    """The model that the ranking compares the others with, instead of the best."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        parts = any(check.part is not None for claim in self.claims for check in claim.checks)
        if self.baseline and not self.ranking:
            raise ValueError("`baseline` has no effect without `ranking: true`")
        if self.scan and (self.tune or self.figures or self.ranking or parts):
            raise ValueError("a scan takes no `tune`, `figures` or `ranking`, and its checks no `part`")
        return self
