"""Stand-ins for tensors, which note what a module does to them as the steps of a program."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from normlab.kernels.library import TILE, takes
from normlab.kernels.program import Kind, Step

Shape = tuple[int, ...]
# What each PyTorch function makes of stand-ins, by its name. operations.py fills it.
OPERATIONS: dict[str, Callable[..., Any]] = {}
# These may also be applied to parameters alone. They change nothing, and the shapes decide their result's shape.
_ON_PARAMETERS = {"exp", "log", "softplus", "softmax", "reciprocal", "__rdiv__", "cat", "t", "T", "unsqueeze"}
_ABOUT_THE_FORM = {
    "shape",
    "ndim",
    "dtype",
    "device",
    "is_cpu",
    "size",
    "dim",
    "numel",
    "__len__",
    "element_size",
    "promote_types",
}
# The values of a longer program outgrow the cache.
_MOST_STEPS = 400
# It has no memory, so that nothing can read numbers from a stand-in by going around PyTorch's functions.
_NO_DATA = torch.empty(0, device="meta")


class Untraceable(Exception):
    """No program can do this, so PyTorch must."""


def require(condition: object) -> None:
    if not condition:
        raise Untraceable


class StandIn(Tensor):
    shape = torch.Size()
    dtype, device, is_cpu = torch.float32, torch.device("cpu"), True
    tape: "Tape"

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.shape)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return OPERATIONS[func.__name__](*args, **(kwargs or {}))
        except (KeyError, TypeError, AttributeError) as error:
            raise Untraceable(func.__name__) from error


class Traced(StandIn):
    """The value of one step."""

    step: int
    token_shape: Shape
    """The first dimensions of its shape, which count the tokens."""
    columns: Shape
    """The others as they are stored. A sum keeps its operand's here, although its shape ends in 1."""

    @property
    def width(self) -> int:
        return math.prod(self.columns)

    def whole(self) -> "Traced":
        """For an operation to which it matters that the shape is what is stored."""
        require(self.shape[-1] == self.columns[-1])
        return self

    def then(self, kind: Kind, **fields: Any) -> "Traced":
        """A step on this value, of the same shape."""
        step = self.tape.add(Step(kind, self.width, self.step, **fields))
        return self.tape.value(step, self.token_shape, self.columns, self.shape[-1])

    def into(self, columns: Shape, kind: Kind, **fields: Any) -> "Traced":
        """A step on this value, with other columns."""
        step = self.tape.add(Step(kind, math.prod(columns), self.whole().step, **fields))
        return self.tape.value(step, self.token_shape, columns)


class TracedStack(StandIn):
    """Values side by side along `axis`. They can only be taken apart again."""

    parts: Sequence[Traced]
    axis: int


class _Unusable(StandIn):
    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        raise Untraceable


class Number(NamedTuple):
    """Stands for a tensor in nested tuples; with an `axis`, for several that are to be stacked."""

    numbers: Sequence[int]
    axis: int | None = None


class Derived(NamedTuple):
    """A PyTorch function of parameters, such as a gate's sigmoid, to be called before each run of the program."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[int]


def each(change: Callable[[Any], Any], tree: Any) -> Any:
    """On the leaves of nested tuples and lists. PyTorch's `tree_map` would take longer than a small program."""
    if not isinstance(tree, tuple | list) or type(tree) in (Number, torch.Size):
        return change(tree)
    changed = [each(change, branch) for branch in tree]
    return type(tree)(changed) if type(tree) in (tuple, list) else type(tree)(*changed)


class Tape(TorchFunctionMode):
    """The steps so far, and the real tensors that they read. Within it, no function has a side effect."""

    def __init__(self, token_shape: Shape, given: list[Tensor]) -> None:
        super().__init__()
        self.token_shape, self.tokens = token_shape, math.prod(token_shape)
        self.steps: list[Step] = []
        self.tensors = list(given)
        self.derived: list[Derived] = []
        self.rotation: int | None = None
        self.allowed: int | None = None
        self.has_sequences = False
        """Whether a step must see whole sequences."""
        self._numbers = {id(tensor): number for number, tensor in enumerate(given)}
        self._with_gradients = torch.is_grad_enabled()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = (
            getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", ""),
            kwargs or {},
        )
        if name in _ABOUT_THE_FORM or any(issubclass(kind, StandIn) for kind in types):
            return func(*args, **kwargs)
        require(
            name in _ON_PARAMETERS or (name in OPERATIONS and name not in ("dropout", "repeat_interleave"))
        )
        require(not kwargs.get("inplace") and not any(isinstance(value, Tensor) for value in kwargs.values()))
        return self.derive(func, *args, **kwargs)

    def derive(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        require(torch.is_grad_enabled() == self._with_gradients)
        numbered = each(lambda leaf: self._of_parameter(leaf) if isinstance(leaf, Tensor) else leaf, args)
        # Recomputation counts the tensors that autograd saves, and would not trace again.
        with torch.no_grad():
            result = function(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        # A function such as `to` may hand back its argument.
        if new := [self.number(tensor) for tensor in results if id(tensor) not in self._numbers]:
            require(len(new) == len(results))
            self.derived.append(Derived(function, numbered, kwargs, new))
        return result

    def _of_parameter(self, tensor: Tensor) -> Number:
        require(takes(tensor))
        return Number([self.number(tensor)])

    def add(self, step: Step) -> int:
        # Gradients are off within `no_grad`, and within an autograd function, which has a backward of its own.
        require(torch.is_grad_enabled() == self._with_gradients)
        require(step.width and step.width % TILE == 0 and len(self.steps) < _MOST_STEPS)
        require(isinstance(step.p, float | int))
        self.steps.append(step)
        return len(self.steps) - 1

    def value(self, step: int, token_shape: Shape, columns: Shape, last: int | None = None) -> Traced:
        value = Tensor._make_subclass(Traced, _NO_DATA)
        value.tape, value.step, value.token_shape, value.columns = self, step, token_shape, columns
        value.shape = torch.Size((*token_shape, *columns[:-1], last or columns[-1]))
        return value

    def unusable(self) -> StandIn:
        """For a value that only `record` may want, which does nothing in training."""
        return Tensor._make_subclass(_Unusable, _NO_DATA)

    def stack(self, parts: Sequence[Traced], axis: int) -> TracedStack:
        stacked, shape = Tensor._make_subclass(TracedStack, _NO_DATA), parts[0].shape
        require(all(type(part) is Traced and part.tape is self and part.shape == shape for part in parts))
        stacked.tape, stacked.parts, stacked.axis = self, tuple(parts), axis
        stacked.shape = torch.Size((*shape[:axis], len(parts), *shape[axis:]))
        return stacked

    def number(self, tensor: Tensor) -> int:
        if id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = len(self.tensors)
            self.tensors.append(tensor)
        return self._numbers[id(tensor)]

    def read(self, kind: Kind, tensor: Tensor, width: int, group: int) -> int:
        require(takes(tensor))
        return self.add(Step(kind, width, group=group, number=self.number(tensor)))

    def operand(self, other: Tensor | None, beside: Traced) -> int:
        """The step of a value that meets `beside` entry by entry, or of a real tensor that all tokens share."""
        if other is None:
            return -1
        if isinstance(other, Traced):
            require(other.tape is self)
            require(other.token_shape == beside.token_shape and other.columns == beside.columns)
            return other.step
        require(takes(other))
        size, shape = other.numel(), tuple(other.shape)
        require(len(shape) <= len(beside.shape))
        while shape[:1] == (1,):
            shape = shape[1:]
        require(size == 1 or (size % TILE == 0 and shape == beside.columns[-len(shape) :]))
        return self.read(Kind.VECTOR, other, beside.width, size)
