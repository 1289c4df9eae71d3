"""A norm, placement, optimiser or other method, as its YAML describes it."""

import math
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from normlab.config.section import Section


class Limit(Section):
    """What one parameter of a method may be."""

    choices: list[Any] | None = None
    above: float | None = None
    min: float | None = None
    max: float | None = None
    whole: bool = False
    needs: str | None = None
    """`key=value` or `key!=value`, without which the parameter has no effect."""

    def spelling(self, value: Any) -> Any:
        """The choice that a word stands for, whatever its letter case."""
        if not isinstance(value, str) or value in (self.choices or []):
            return value
        return next(
            (c for c in self.choices or [] if isinstance(c, str) and c.lower() == value.lower()), value
        )

    def complaint(self, value: Any) -> str | None:
        if self.choices is not None:
            return None if value in self.choices else f"should be one of {', '.join(map(str, self.choices))}"
        try:
            _number(self.whole, self.above, self.min, self.max).validate_python(value)
        except ValidationError as error:
            return error.errors()[0]["msg"].removeprefix("Input ")
        return None


@cache
def _number(whole: bool, above: float | None, low: float | None, high: float | None) -> TypeAdapter[Any]:
    bounds = Field(strict=True, gt=above, ge=low, le=high)
    kind: Any = Annotated[int, bounds] if whole else Annotated[float, bounds]
    return TypeAdapter(kind | None)


class OptimizerTraits(Section):
    """What an optimiser's YAML declares under `about.optimizer`."""

    adam: bool = False
    """It takes beta1, beta2 and adam_eps, and the statistics on Adam's eps apply to it."""
    packing: Literal["flat", "stacked"] | None = None
    """It can take a whole group as one tensor: `flat` if it works entry by entry, `stacked` if it takes
    [matrices, out, in]. Otherwise it gets one tensor for each matrix or vector."""
    fused: bool = False
    """Its class takes `fused=True`, and then skips a step by a flag on the device, as torch.optim.AdamW does."""
    matrices_only: bool = False
    """It takes the blocks' matrices, and AdamW takes the other parameters."""
    group_keys: dict[str, Any] = Field(default_factory=dict)
    """What its class wants to find in each parameter group, such as `use_muon`."""
    update: Literal["sign", "orthogonal", "gradient", "relative"] | None = None
    """What sets the size of its steps, which a parametrisation must know."""
    rate_scale: Annotated[float, Field(gt=0)] = 1.0
    """Its usual rate over AdamW's. It scales the default of lr, and the range that `frontier` searches."""


class About(Section):
    """The `about` block of a method's YAML: what normlab must know before it imports the method."""

    label: str = ""
    """Its name in tables and legends, such as Pre-LN."""
    formula: str = ""
    origin: str = ""
    prescribes: dict[str, Any] = Field(default_factory=dict)
    """Settings that the paper asks for. They beat the size preset and yield to the user."""
    ignores: list[Literal["norm", "shortcut"]] = Field(default_factory=list)
    refuses: dict[str, str] = Field(default_factory=dict)
    """`key=value` or `key!=value`, each with the reason why the method cannot run so."""
    inert: dict[str, str] = Field(default_factory=dict)
    """Settings that have no effect with the method, each with the reason."""
    limits: dict[str, Limit] = Field(default_factory=dict)
    batch_statistics: bool = False
    """The output for one sequence depends on the others in its batch."""
    normalises: bool = True
    """False for a norm that leaves the size of its input as it is."""
    any_optimizer: bool = False
    """A parametrisation whose factors hold whatever sets the size of the optimiser's steps."""
    any_model: bool = False
    """A parametrisation that sets only the optimiser's factors, and so needs nothing of the model's code."""
    optimizer: OptimizerTraits = Field(default_factory=OptimizerTraits)


class FrozenCode(Section):
    """A class or function from a notebook or script, as runs/freezing.py took it."""

    pickled: bytes
    fingerprint: str
    source: str
    cells: dict[str, list[str]]
    """The lines of its files that are on no disk."""


class Method(Section):
    group: str
    name: str
    target: str
    params: dict[str, Any]
    about: About
    own: bool = False
    """Whether it runs other code than the shipped method of its name does, if there is one."""
    code: FrozenCode | None = Field(default=None, exclude=True, repr=False)
    """In place of importing `target`."""
    reads: tuple[str, ...] = ()
    """The settings that a model's YAML hands to its function, as `${heads}` does."""

    @model_validator(mode="after")
    def _check_params(self) -> Self:
        for name, limit in self.about.limits.items():
            if name not in self.params:
                raise ValueError(f"{self.group}={self.name} has `limits` for {name}, but no such parameter")
            self.params[name] = limit.spelling(self.params[name])
        for name, value in self.params.items():
            complaint = self.about.limits[name].complaint(value) if name in self.about.limits else None
            if isinstance(value, float) and not math.isfinite(value):
                complaint = "should be a finite number"
            if complaint:
                raise ValueError(f"{self.group}.{name}={value}: {complaint}")
        return self
