"""A place in the stack, with the factory for what a method builds there."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from normlab.config import Method
from normlab.errors import ConfigError
from normlab.model.init import Linear, base_std, fill
from normlab.model.norms.base import CurrentBatch, Norm
from normlab.model.parametrizations.base import Parametrization
from normlab.model.place import BRANCHES, Place
from normlab.model.shortcuts.base import Shortcut
from normlab.runs.given import resolve

Built = TypeVar("Built")


def load_class(method: Method, base: type[Built]) -> type[Built]:
    """With `object` for the base, a function will do too."""
    label = f"{method.group}={method.name}"
    try:
        kind = resolve(method)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ConfigError(f"{label}: cannot load _target_ {method.target}: {error}") from error
    if base is not object and not (isinstance(kind, type) and issubclass(kind, base)):
        raise ConfigError(f"{label}: {method.target} must be a subclass of {base.__name__}.")
    return cast("type[Built]", kind)


def instantiate(
    method: Method, base: type[Built], *args: Any, without: tuple[str, ...] = (), **more: Any
) -> Built:
    """Build a method's class from its YAML."""
    kind, label = load_class(method, base), f"{method.group}={method.name}"
    try:
        return kind(*args, **(more | {k: v for k, v in method.params.items() if k not in without}))
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise ConfigError(f"{label}: the YAML's parameters do not fit the class: {error}") from error


@dataclass(frozen=True)
class Site(Place):
    batch: CurrentBatch = field(default_factory=CurrentBatch)
    used: set[str] = field(default_factory=set)
    """The groups that anything in the model asked for."""

    def sublayers(self, layer: int) -> list["Site"]:
        """The sites of one block."""
        return [replace(self, layer=layer, sublayer=index) for index in range(len(BRANCHES))]

    def norm(self, width: int | None = None) -> Norm:
        """A new module of the norm that the user chose."""
        self.used.add("norm")
        norm = instantiate(self.config.norm, Norm, width or self.width)
        for module in norm.modules():
            if isinstance(module, Norm):
                module.batch = self.batch
        return norm

    def shortcut(self) -> nn.Module:
        """A new module of the shortcut that the user chose: `shortcut(skip, update, branch_input)`."""
        self.used.add("shortcut")
        return instantiate(self.config.shortcut, Shortcut, self)

    def linear(
        self, role: str, bias: bool = True, inputs: int | None = None, outputs: int | None = None
    ) -> nn.Linear:
        """A layer with the run's base init, seeded by this site and `role`. Each size defaults to the width."""
        linear = Linear(inputs or self.width, outputs or self.width, bias)
        fill(
            linear.weight,
            self.config,
            self.layer,
            f"{role}.{self.sublayer}",
            self.init_std(role, linear.weight),
        )
        return linear

    def init_std(self, role: str, matrix: Tensor) -> float:
        """What the run's init and parametrisation give a matrix, before any gain for depth or placement."""
        rows, columns = matrix.shape
        return base_std(matrix.shape, self.config) * self.parametrization.init_scale(role, (rows, columns))

    @cached_property
    def parametrization(self) -> Parametrization:
        return instantiate(self.config.parametrization, Parametrization, self)
