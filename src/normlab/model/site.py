"""A place in the stack, and the factory for what a method builds there."""

import pkgutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from torch import Tensor, nn

from normlab.config import Config, Method
from normlab.errors import ConfigError
from normlab.model.init import Linear, base_std, fill
from normlab.model.norms.base import CurrentBatch, Norm

if TYPE_CHECKING:
    from normlab.model.parametrizations.base import Parametrization

Built = TypeVar("Built")


def load_class(method: Method, base: type[Built]) -> type[Built]:
    label = f"{method.group}={method.name}"
    try:
        kind = pkgutil.resolve_name(method.target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ConfigError(f"{label}: cannot load _target_ {method.target}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise ConfigError(f"{label}: {method.target} must be a subclass of {base.__name__}.")
    return kind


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
class Site:
    """One sub-layer. A placement itself is built at layer == depth, after the last block."""

    config: Config
    layer: int
    """The block, from 0 on the input side."""
    sublayer: int = 0
    """0 for attention, 1 for the FFN."""
    batch: CurrentBatch = field(default_factory=CurrentBatch)
    used: set[str] = field(default_factory=set)
    """The groups that anything in the model asked for."""

    @property
    def index(self) -> int:
        """The sub-layer's place among all 2 * depth of them, from 0."""
        return 2 * self.layer + self.sublayer

    @property
    def branch(self) -> str:
        """attn or ffn, as the names of recorded columns begin."""
        return "ffn" if self.sublayer else "attn"

    @property
    def steps(self) -> int:
        return self.config.steps

    @property
    def depth(self) -> int:
        return self.config.depth

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def heads(self) -> int:
        return self.config.heads

    def at(self, layer: int, sublayer: int) -> "Site":
        return replace(self, layer=layer, sublayer=sublayer)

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
        from normlab.model.shortcuts.base import Shortcut

        self.used.add("shortcut")
        return instantiate(self.config.shortcut, Shortcut, self)

    def linear(self, role: str, bias: bool = True) -> nn.Linear:
        """A width x width layer with the run's base init, seeded by this site and `role`."""
        linear = Linear(self.width, self.width, bias)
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
    def parametrization(self) -> "Parametrization":
        from normlab.model.parametrizations.base import Parametrization

        return instantiate(self.config.parametrization, Parametrization, self)
