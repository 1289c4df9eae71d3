"""What a statistic is. The shipped ones are in statistics/."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal, TypeVar

from torch import Tensor

from normlab.runs.columns import Column

When = Literal["step", "details", "update", "forward", "attention"]
Values = Tensor | float | Sequence[Tensor | float | None] | None
Seen = TypeVar("Seen")
Result = TypeVar("Result")


class Statistic:
    """A column of `run.layers`:

    class QuietShare(normlab.Statistic):
        name = "quiet_share"
        definition = "Share of the entries of the block's output that lie within 0.1 of zero."
        when = "forward"

        def measure(self, layers):
            return [(layer.output.abs() < 0.1).float().mean() for layer in layers]
    """

    name: str
    definition: str
    when: When
    """`step` is after backward, at every step that records layers. The others come at the steps with details:
    `details` after backward, `update` after the optimiser's step, `forward` and `attention` in a forward pass."""
    label: str = ""
    """Its name in charts; by default `name`."""
    log_scale: bool = False

    def measure(self, layers: Any) -> Values:
        """One value for each of `layers`, or None to leave the column out. See probe/layers.py for what they hold.

        Outside a forward pass, a single value makes a column of `run.metrics`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no measure(self, layers).")

    def before_update(self, layers: Any) -> None:
        """With `when="update"`: the moment to keep what `measure` will compare with."""

    @property
    def column(self) -> Column:
        return Column(self.label or self.name, self.definition, self.log_scale, self.when)


class Formula(Statistic):
    """A statistic that is a function."""

    def __init__(
        self,
        name: str,
        label: str,
        definition: str,
        when: When,
        function: Callable[[Any], Tensor | None],
        log_scale: bool = True,
        before: Callable[[Any], object] | None = None,
    ) -> None:
        self.name, self.label, self.definition, self.when = name, label, definition, when
        self.function, self.log_scale, self.before = function, log_scale, before

    def measure(self, layers: Any) -> Tensor | None:
        return self.function(layers)

    def before_update(self, layers: Any) -> None:
        if self.before is not None:
            self.before(layers)


DEFAULTS: list[Statistic] = []
"""What every run records. The files of probe/statistics/ fill it."""


def default(
    label: str, definition: str, when: When, **options: Any
) -> Callable[[Callable[[Seen], Result]], Callable[[Seen], Result]]:
    """Makes a function a default statistic, under the function's name."""

    def register(function: Callable[[Any], Any]) -> Callable[[Seen], Result]:
        DEFAULTS.append(Formula(function.__name__, label, definition, when, function, **options))
        return function

    return register


def shared(work: Callable[[Seen], Result]) -> Callable[[Seen], Result]:
    """Work that several statistics need, done once for the same layers."""

    @wraps(work)
    def recall(layers: Any) -> Result:
        if work not in layers.known:
            layers.known[work] = work(layers)
        result: Result = layers.known[work]
        return result

    return recall
