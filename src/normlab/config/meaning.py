"""What a setting means to the rest of normlab. Each field of the schema states it once, in its annotation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Meaning:
    """The keys of a section, and a method's parameters, have its meaning unless they state their own."""

    decides: Literal["record", "stop", "verdict", "folder", "nothing"] = "record"
    """Only a setting that decides the record enters a run's hash. `verdict` is a threshold of the judge, and
    `stop` one that stop_dead=true makes part of the record. `folder` says where text or runs lie."""
    neutral: Any = None
    """For a setting added after release 0.1: the value at which it changes nothing, and renames no run."""
    neutral_parameters: Settings = field(default_factory=dict)
    """The same for the parameters that a group's methods have gained."""
    void: Callable[[Settings], str | bool] | None = None
    """Gives the reason why it has no effect under these settings, or else False."""
    fixed: bool | Literal["name"] = False
    """A branch cannot change it. With `name`, it can change the method's parameters but not the method."""
    inherited: bool = True
    """Whether resume= takes it from the run."""
    text: bool = False
    """The value is the user's own words, which the command line takes as typed."""
    also_in: tuple[Literal["check", "scan"], ...] = ()
    """The commands that use it although they train nothing."""
    of_our_model: bool = False
    """It describes model=normlab. The run of another model does not have it."""


MODEL = Meaning(fixed=True, also_in=("check", "scan"))
OURS = Meaning(of_our_model=True)
FIXED = Meaning(fixed=True)
SCANNED = Meaning(also_in=("scan",))
EXECUTION = Meaning(decides="nothing")
