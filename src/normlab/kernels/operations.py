"""The PyTorch functions that a program can do, as its steps. Any other, or any other argument, is `Untraceable`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from normlab.kernels.library import TILE, takes
from normlab.kernels.program import Kind, Step
from normlab.kernels.tape import OPERATIONS, StandIn, Traced, TracedStack, Untraceable, require

Function = TypeVar("Function", bound=Callable[..., Any])
# Past these sizes a matrix outgrows the cache, and PyTorch's blocked routines are faster.
_NARROW_SIDE, _WIDE_SIDE = 128, 1024


def _called(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


# Entry by entry


def _pair(kind: Kind, a: Tensor, b: Tensor, factor: float = 0.0) -> Traced:
    """At least one is traced."""
    x, other = (a, b) if isinstance(a, Traced) else (b, a)
    if not isinstance(x, Traced):
        raise Untraceable
    tape = x.tape
    step = tape.add(Step(kind, x.width, tape.operand(a, x), tape.operand(b, x), p=factor))
    return tape.value(step, x.token_shape, x.columns, max([x.shape[-1], *other.shape[-1:]]))


def _affine(x: Any, factor: float, offset: float) -> Traced:
    require(isinstance(factor, float | int) and isinstance(offset, float | int))
    result: Traced = x.then(Kind.AFFINE, p=factor, q=offset)
    return result


@_called("add", "__add__", "__radd__")
def add(a: Any, b: Any, *, alpha: float = 1.0) -> Traced:
    require(isinstance(alpha, float | int))
    return _pair(Kind.ADD, a, b, alpha) if isinstance(b, Tensor) else _affine(a, 1, alpha * b)


@_called("sub", "__sub__")
def subtract(a: Any, b: Any, *, alpha: float = 1.0) -> Traced:
    return add(a, b, alpha=-alpha)


@_called("mul", "__mul__", "__rmul__")
def multiply(a: Any, b: Any) -> Traced:
    for value, gate in ((a, b), (b, a)):
        if (
            isinstance(gate, Traced)
            and isinstance(value, Traced)
            and gate.tape.steps[gate.step].kind is Kind.SILU
        ):
            before = gate.tape.value(
                gate.tape.steps[gate.step].a, gate.token_shape, gate.columns, gate.shape[-1]
            )
            return _pair(Kind.SWIGLU, value, before)
    return _pair(Kind.MULTIPLY, a, b) if isinstance(b, Tensor) else _affine(a, b, 0)


@_called("div", "true_divide", "__truediv__")
def divide(a: Any, b: Any) -> Traced:
    return _pair(Kind.DIVIDE, a, b) if isinstance(b, Tensor) else _affine(a, 1 / b, 0)


@_called("pow", "__pow__")
def power(x: Traced, exponent: float) -> Traced:
    require(isinstance(exponent, float | int) and exponent in (2, 0.5, -0.5))
    return multiply(x, x) if exponent == 2 else x.then(Kind.SQRT if exponent > 0 else Kind.RSQRT, p=-1)


@_called("clamp", "clip", "clamp_min")
def clamp(x: Traced, min: float | None = None, max: float | None = None) -> Traced:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    require(isinstance(low, float | int) and isinstance(high, float | int) and low < high)
    return x.then(Kind.CLAMP, p=low, q=high)


def _function(kind: Kind, x: Traced, inplace: bool = False) -> Traced:
    require(not inplace)
    return x.then(kind)


for _kind in (Kind.DETACH, Kind.SIGMOID, Kind.TANH, Kind.RELU, Kind.RSQRT, Kind.SILU, Kind.ERF, Kind.ABS):
    OPERATIONS[_kind.name.lower()] = partial(_function, _kind)


@_called("gt", "ge", "lt", "le", "__gt__", "__ge__", "__lt__", "__le__")
def compare(x: Traced, other: Any) -> StandIn:
    return x.tape.unusable()


@_called("gelu")
def gelu(x: Traced, approximate: str = "none") -> Traced:
    if approximate == "none":
        return x.then(Kind.GELU)
    require(approximate == "tanh")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is very negative.
    slope = 2 * math.sqrt(2 / math.pi)
    return multiply(x, multiply(x, _affine(power(x, 2), 0.044715 * slope, slope)).then(Kind.SIGMOID))


OPERATIONS.update(
    neg=lambda x: _affine(x, -1, 0),
    __rsub__=lambda x, number: _affine(x, -1, number),
    square=lambda x: power(x, 2),
    sqrt=lambda x: power(x, 0.5),
    addcmul=lambda start, a, b: add(start, multiply(a, b)),
)


# Over the last dimension


@_called("sum")
def total(x: Traced, dim: int, keepdim: bool, factor: float = 1.0) -> Traced:
    require(keepdim and dim in (-1, x.ndim - 1) and x.whole().shape[-1] % TILE == 0)
    summed = x.then(Kind.SUM, group=x.shape[-1], p=factor)
    return x.tape.value(summed.step, x.token_shape, x.columns, last=1)


@_called("mean")
def mean(x: Traced, dim: int, keepdim: bool) -> Traced:
    return total(x, dim, keepdim, 1 / x.shape[-1])


@_called("var")
def variance(
    x: Traced, dim: int, unbiased: bool = True, keepdim: bool = False, correction: int = 1
) -> Traced:
    centred = subtract(x, mean(x, dim, keepdim))
    return total(multiply(centred, centred), dim, keepdim, 1 / (x.shape[-1] - correction * unbiased))


@_called("std")
def deviation(x: Traced, *args: Any, **kwargs: Any) -> Traced:
    return variance(x, *args, **kwargs).then(Kind.SQRT, p=0)


@_called("norm")
def length(
    x: Traced, p: float | str, dim: int, keepdim: bool, out: None = None, dtype: None = None
) -> Traced:
    require(p in (2, "fro") and out is dtype is None)
    return total(multiply(x, x), dim, keepdim).then(Kind.SQRT, p=0)


@_called("normalize")
def unit(x: Traced, p: float, dim: int, eps: float, out: None = None) -> Traced:
    require(p == 2 and dim in (-1, x.ndim - 1) and out is None and x.whole().shape[-1] % TILE == 0)
    return x.then(Kind.UNIT, group=x.shape[-1], p=eps)


def _norm(x: Traced, shape: Sequence[int], weight: Any, bias: Any, eps: float, centred: bool) -> Traced:
    require(tuple(shape) == x.whole().columns[-1:] and shape[0] % TILE == 0)
    require(
        all(tensor is None or (takes(tensor) and tensor.shape == x.shape[-1:]) for tensor in (weight, bias))
    )
    gain, shift = x.tape.operand(weight, x), x.tape.operand(bias, x)
    return x.then(Kind.NORM, b=gain, c=shift, group=shape[0], number=centred, p=eps)


@_called("layer_norm")
def layer_norm(
    x: Traced, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Traced:
    return _norm(x, shape, weight, bias, eps, centred=True)


@_called("rms_norm")
def rms_norm(x: Traced, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Traced:
    return _norm(x, shape, weight, None, torch.finfo().eps if eps is None else eps, centred=False)


@_called("linear")
def linear(x: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
    tape, (rows, columns) = x.tape, weight.shape
    require(
        x.columns == (columns,) and min(rows, columns) <= _NARROW_SIDE and max(rows, columns) <= _WIDE_SIDE
    )
    require((bias is None or bias.shape == (rows,)) and not torch.is_autocast_enabled("cpu"))
    matrix = tape.read(Kind.MATRIX, weight, columns, rows)
    shift = -1 if bias is None else tape.read(Kind.VECTOR, bias, rows, rows)
    return x.into((rows,), Kind.LINEAR, b=matrix, c=shift)


@_called("matmul", "__matmul__")
def times_matrix(x: Traced, matrix: Tensor) -> Traced:
    require(matrix.ndim == 2)
    return linear(x, x.tape.derive(Tensor.t, matrix))


# Shapes and formats


@_called("view", "reshape")
def view(x: Traced, *sizes: Any) -> Traced:
    shape, tape = tuple(sizes[0] if isinstance(sizes[0], Sequence) else sizes), x.tape
    count = tape.tokens * x.whole().width
    shape = tuple(count // -math.prod(shape) if size == -1 else size for size in shape)
    tokens = tape.token_shape if shape[:-1][: len(tape.token_shape)] == tape.token_shape else (tape.tokens,)
    require(math.prod(shape) == count and shape[:-1][: len(tokens)] == tokens)
    return tape.value(x.step, tokens, shape[len(tokens) :])


@_called("flatten")
def flatten(x: Traced, start_dim: int = 0, end_dim: int = -1) -> Traced:
    return view(x, *x.shape[:start_dim], -1, *x.shape[end_dim % x.ndim + 1 :])


@_called("unflatten")
def unflatten(x: Traced, dim: int, sizes: Sequence[int]) -> Traced:
    return view(x, *x.shape[:dim], *sizes, *x.shape[dim % x.ndim + 1 :])


@_called("chunk")
def chunk(x: Traced, chunks: int, dim: int = 0) -> tuple[Traced, ...]:
    require(dim % x.ndim == len(x.token_shape) and x.columns[0] % chunks == 0)
    columns = (x.columns[0] // chunks, *x.columns[1:])
    return tuple(x.into(columns, Kind.COLUMNS, number=n * x.width // chunks) for n in range(chunks))


@_called("unbind")
def unbind(x: Traced | TracedStack, dim: int = 0) -> Sequence[Traced]:
    if isinstance(x, TracedStack):
        require(dim == x.axis)
        return x.parts
    return tuple(view(part, *x.token_shape, *x.columns[1:]) for part in chunk(x, x.columns[0], dim))


@_called("__getitem__")
def pick(x: TracedStack, index: int) -> Traced:
    require(x.axis == 0 and type(index) is int)
    return x.parts[index]


@_called("stack")
def stack(parts: Sequence[Traced], dim: int = 0) -> TracedStack:
    require(0 <= dim <= parts[0].ndim)
    return parts[0].tape.stack(parts, dim)


@_called("repeat_interleave")
def repeat(x: Traced, repeats: int, dim: int) -> Traced:
    group = x.width // x.columns[0]
    require(dim % x.ndim == len(x.token_shape) and type(repeats) is int and group % TILE == 0)
    return x.into((repeats * x.columns[0], *x.columns[1:]), Kind.REPEAT, group=group, number=repeats)


@_called("to", "float", "contiguous")
def unchanged(x: StandIn, dtype: torch.dtype = torch.float32) -> StandIn:
    require(isinstance(x, StandIn) and dtype is torch.float32)
    return x


@_called("dropout")
def no_dropout(x: Traced, p: float, training: bool, inplace: bool = False) -> Traced:
    require(not (p and training))
    return x


OPERATIONS.update(
    type_as=lambda x, other: unchanged(x, other.dtype),
    view_as=lambda x, other: view(x, other.shape),
    size=lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    dim=lambda x: x.ndim,
    __len__=lambda x: x.shape[0],
)
