"""A list of simple steps on tokens, which c/program.c runs forward and backward as one operation of autograd."""

import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from normlab.kernels import library

# Backward computes a linear layer of so few inputs again, which is faster than keeping it in memory.
_CHEAP_SUM = 32


class Kind(IntEnum):
    """In the order of c/value.h. The comments name the fields of `Step`."""

    TOKENS = 0  # the tensor `number`, with one row a token
    VECTOR = auto()  # the tensor `number`, of `group` entries, repeated along the width
    MATRIX = auto()  # the tensor `number`, [group, width]
    OUTPUT = auto()  # a, into the tensor `number`; `group` is 1 for the first output
    COLUMNS = auto()  # those of a from `number` on
    REPEAT = auto()  # each `group` columns of a, `number` times
    ROTATE = auto()
    SUM = auto()  # p times the sum of each `group` columns, in all of them
    ADD = auto()  # a + p b
    AFFINE = auto()  # p a + q
    # From here on, backward needs the operands' values.
    DETACH = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SWIGLU = auto()  # a silu(b)
    NORM = auto()  # of each `group` columns of a, centred if `number`, with eps p, gain b and bias c
    UNIT = auto()  # each `group` columns of a over their length, or over p if that is more
    LINEAR = auto()  # a with the matrix b and the bias c; if `number`, backward computes it again
    HEADS = auto()  # of width `group` on a, b and c, with logits times p; causal if `number`, with RoPE if q
    # From here on, it needs the step's own value too.
    SIGMOID = auto()
    TANH = auto()
    RELU = auto()
    SQRT = auto()  # with no gradient where the root is p or less
    RSQRT = auto()
    SILU = auto()
    ERF = auto()
    GELU = auto()
    ABS = auto()
    CLAMP = auto()  # between p and q


class Step(NamedTuple):
    """A value of `width` columns for each token. Its operands a, b and c are earlier steps, or -1."""

    kind: Kind
    width: int
    a: int = -1
    b: int = -1
    c: int = -1
    group: int = 0
    number: int = 0
    p: float = 0.0
    q: float = 0.0


class Program(NamedTuple):
    code: "array[int]"
    """The structures of c/value.h."""
    steps: int
    kept_width: int
    """How many floats a token forward keeps for backward."""
    read: tuple[int, ...]
    """The numbers of the tensors that it reads."""
    tokens: frozenset[int]
    """Those of them that have a row for each token."""
    reached: frozenset[int]
    """Those of them that a gradient reaches."""


@lru_cache(maxsize=256)
def assemble(steps: tuple[Step, ...]) -> Program:
    """Leaves out the steps that no output needs, and works out what backward needs of the others."""
    live = {n for n, step in enumerate(steps) if step.kind is Kind.OUTPUT}
    reached, again, kept = set(live), set[int](), set[int]()
    for n in reversed(range(len(steps))):
        step = steps[n]
        operands = {step.a, step.b, step.c} - {-1} if n in live else set()
        live |= operands
        if step.kind is Kind.DETACH:
            reached.discard(n)
        if n in reached:
            reached |= operands
            if step.kind > Kind.DETACH:
                again |= {step.a} if step.kind is Kind.LINEAR else operands
            if step.kind >= Kind.SIGMOID:
                again.add(n)
        if n in again:
            if step.kind is Kind.HEADS or (
                step.kind is Kind.LINEAR and not step.number and steps[step.a].width > _CHEAP_SUM
            ):
                kept.add(n)
            else:
                again |= operands
    # Where only its parts read a value, they write all of its gradient between them.
    readers: dict[int, list[Step]] = {n: [] for n in range(-1, len(steps))}
    for step in (steps[n] for n in reached):
        for operand in (step.a, step.b, step.c):
            readers[operand].append(step)
    in_parts = {n for n in reached if _are_its_parts(readers[n], steps[n])}
    places, code, kept_width = {-1: -1}, list[bytes](), 0
    for n in sorted(live):
        step, places[n] = steps[n], len(code)
        placed = step._replace(a=places[step.a], b=places[step.b], c=places[step.c])
        needs = kept_width if n in kept else -1, n in again, n in reached, n in in_parts
        code.append(struct.pack("7i2f4i", *placed, *needs))
        kept_width += step.width * (n in kept)
    reading = {n: steps[n] for n in sorted(live) if steps[n].kind < Kind.OUTPUT}
    return Program(
        array("B", b"".join(code)),
        len(code),
        kept_width,
        read=tuple(dict.fromkeys(step.number for step in reading.values())),
        tokens=frozenset(step.number for step in reading.values() if step.kind is Kind.TOKENS),
        reached=frozenset(step.number for n, step in reading.items() if n in reached),
    )


def _are_its_parts(readers: list[Step], whole: Step) -> bool:
    spans = sorted((step.number, step.number + step.width) for step in readers)
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    return all(step.kind is Kind.COLUMNS for step in readers) and [*starts, whole.width] == [0, *ends]


@dataclass(slots=True)
class Call:
    """One use of a program, on `batch` sequences of `length` tokens."""

    program: Program
    batch: int
    length: int
    shapes: Sequence[torch.Size]
    """Of the outputs, which are numbered after the tensors that it is called with."""
    own: dict[int, Tensor]
    """Parameters by their number. Backward adds to their `.grad` itself, which autograd and its hooks do not see."""
    rotation: Tensor | None = None
    allowed: Tensor | None = None
    logits: Tensor | None = None
    """[batch, heads, length, length], for forward to fill."""
    measures: bool = False
    squares: "array[float]" = field(default_factory=lambda: array("d", (0, 0)))
    """If it `measures`, after backward: the sums of the squares of the first output's gradient, and of that output."""
    _count: int = 0
    _tracked: Sequence[int] = ()

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        self._count, self._tracked = len(tensors), [n for n in self.program.read if n not in self.own]
        inputs = [tensors[n].contiguous() for n in self._tracked]
        if not torch.is_grad_enabled():
            return self.forward(inputs, None)
        # Without an input that takes a gradient, backward would never come to the own parameters.
        return _Differentiable.apply(self, _ANCHOR if self.own else None, *inputs)  # type: ignore[no-any-return,no-untyped-call]

    def forward(self, inputs: Sequence[Tensor], kept: Tensor | None) -> list[Tensor]:
        outputs = [torch.empty(shape, dtype=torch.float32) for shape in self.shapes]
        self._run(inputs, kept, outputs, None)
        return outputs

    def backward(
        self, inputs: Sequence[Tensor], kept: Tensor, given: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        tokens, reached = self.program.tokens, self.program.reached
        gradients = dict(enumerate((gradient.contiguous() for gradient in given), self._count))
        for n, tensor, is_wanted in zip(self._tracked, inputs, wanted, strict=True):
            if n in reached and (is_wanted or n in tokens):
                gradients[n] = torch.empty_like(tensor) if n in tokens else torch.zeros_like(tensor)
        # It is false within `torch.autograd.grad`, which must leave every `.grad` alone.
        for n, parameter in self.own.items() if torch.autograd._is_checkpoint_valid() else ():
            if parameter.requires_grad:
                if (gradient := parameter.grad) is None:
                    gradient = parameter.grad = torch.zeros_like(parameter)
                gradients[n] = gradient
        self._run(inputs, kept, (), gradients)
        return [gradients.get(n) for n in self._tracked]

    def _run(
        self,
        inputs: Sequence[Tensor],
        kept: Tensor | None,
        outputs: Sequence[Tensor],
        gradients: dict[int, Tensor] | None,
    ) -> None:
        size = self._count + len(self.shapes)
        # The tensors' addresses by their number, and then their gradients'.
        table = array("Q", bytes(16 * size))
        for n, tensor in (
            *self.own.items(),
            *zip(self._tracked, inputs, strict=True),
            *enumerate(outputs, self._count),
        ):
            table[n] = tensor.data_ptr()
        for n, gradient in gradients.items() if gradients else ():
            table[size + n] = gradient.data_ptr()
        code, start = self.program.code, table.buffer_info()[0]
        call = struct.pack(
            "P4l4Pl3P",
            *(code.buffer_info()[0], self.program.steps, self.batch, self.length, gradients is not None),
            *(start, start + 8 * size, _address(kept)),
            *(_address(self.rotation), 0 if self.rotation is None else self.rotation.stride(0)),
            *(_address(self.allowed), _address(self.logits), self.squares.buffer_info()[0] * self.measures),
        )
        library.run("program", call)


def block_that_made(output: Tensor) -> Call | None:
    """The call that will have measured this stream and its gradient."""
    call = getattr(output.grad_fn, "call", None)
    return call if isinstance(call, Call) and call.measures and output.output_nr == 0 else None


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


_ANCHOR = torch.zeros((), requires_grad=True)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, anchor: Tensor | None, *inputs: Tensor) -> tuple[Tensor, ...]:
        kept = torch.empty(call.batch * call.length * call.program.kept_width, dtype=torch.float32)
        outputs = call.forward(inputs, kept)
        ctx.call = call
        ctx.save_for_backward(kept, *inputs)
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        kept, *inputs = ctx.saved_tensors
        return None, None, *ctx.call.backward(inputs, kept, given, ctx.needs_input_grad[2:])
