"""A module's `forward` as one call of a program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from normlab.kernels import operations  # noqa: F401
from normlab.kernels.library import TILE, takes
from normlab.kernels.program import Call, Kind, Program, Step, assemble
from normlab.kernels.tape import Derived, Number, Shape, StandIn, Tape, Traced, TracedStack, each, require
from normlab.model.attentions.base import Attention
from normlab.model.block import Block
from normlab.model.stream import current

# Training and evaluation have a few shapes between them. A method that routes tokens has no end of them.
_MOST_ROUTINES = 16


@dataclass
class Routine:
    """A program, with what it needs beside a call's arguments. Tensors are numbered: given, held, then outputs."""

    program: Program
    batch: int
    length: int
    held: list[Tensor]
    derived: list[Derived]
    own: dict[int, Tensor]
    shapes: list[torch.Size]
    rotation: int | None
    allowed: int | None
    result: Any

    def __call__(self, given: list[Tensor], measures: bool = False, logits: Tensor | None = None) -> Any:
        tensors = [*given, *self.held]

        def filled(leaf: Any) -> Any:
            if type(leaf) is not Number:
                return leaf
            parts = [tensors[n] for n in leaf.numbers]
            return parts[0] if leaf.axis is None else torch.stack(parts, leaf.axis)

        for function, args, kwargs, numbers in self.derived:
            found = function(*each(filled, args), **kwargs)
            for n, tensor in zip(numbers, found if isinstance(found, tuple) else (found,), strict=True):
                tensors[n] = tensor
        if self.shapes:
            rotation, allowed = (
                n if n is None else tensors[n].contiguous() for n in (self.rotation, self.allowed)
            )
            call = Call(
                self.program,
                self.batch,
                self.length,
                self.shapes,
                self.own,
                rotation,
                allowed,
                logits,
                measures,
            )
            tensors += call(tensors)
        return each(filled, self.result)


class Fused:
    """Stands in for `plain`, a method of `module`. The tokens are the dimensions `token_dims` of its first argument.

    It is traced once for each form of its arguments, and anew whenever the attributes of a module that `may_change`
    have changed. With `owns_gradients`, backward adds to the parameters' `.grad` itself.
    """

    def __init__(
        self,
        module: nn.Module,
        plain: Callable[..., Any],
        token_dims: slice,
        may_change: bool,
        owns_gradients: bool,
    ) -> None:
        self.module, self.plain, self._token_dims = module, plain, token_dims
        self._may_change, self._owns_gradients = may_change, owns_gradients
        self._parts, self._is_block = list(module.modules()), isinstance(module, Block)
        self._routines: dict[Any, Routine | None] = {}
        self._attributes: list[Any] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        found = None if kwargs else self.routine(args)
        if found is None:
            return self.plain(*args, **kwargs)
        return found[0](found[1], measures=self._is_block)

    def routine(
        self, args: tuple[Any, ...], function: Callable[..., Any] | None = None
    ) -> tuple[Routine, list[Tensor]] | None:
        """The routine of `plain`, or of a function of the module and its arguments, and the tensors to call it with."""
        first = current(args[0])
        if not (isinstance(first, Tensor) and takes(first) and first.numel()) or self._is_watched():
            return None
        # Each of a block's several streams is a tensor of its own to the program.
        several = first if self._is_block and first.ndim == 4 else None
        given: list[Tensor] = []

        def noted(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            given.extend(leaf.unbind() if leaf is several else (leaf,))
            return leaf.shape, leaf.dtype

        if self._may_change and self._attributes != (attributes := self._read_attributes()):
            self._routines, self._attributes = {}, attributes
        modes = torch.is_grad_enabled(), *[part.training for part in self._parts]
        try:
            is_new = (key := (each(noted, args), function, modes)) not in self._routines
        except TypeError:
            # A method passes up something that cannot be a key, such as a list.
            return None
        if is_new:
            if len(self._routines) == _MOST_ROUTINES:
                self._routines.clear()
            traced = partial(function, self.module) if function else self.plain
            try:
                self._routines[key] = self._trace(
                    traced, args, given, tuple(first.shape[self._token_dims]), several
                )
            except Exception:
                # If the fault is the method's own, PyTorch will raise it again.
                self._routines[key] = None
        return None if (routine := self._routines[key]) is None else (routine, given)

    def _is_watched(self) -> bool:
        """Hooks ask for values that never leave a program. One after `attend` is only for PyTorch's own kernel."""
        for part in self._parts:
            found = vars(part)
            if "record" in found:
                return True
            if part is not self.module and (
                found["_forward_pre_hooks"]
                or found["_backward_hooks"]
                or found["_backward_pre_hooks"]
                or (found["_forward_hooks"] and not isinstance(part, Attention))
            ):
                return True
        return False

    def _read_attributes(self) -> list[Any]:
        return [
            value if isinstance(value, int | float) else id(value)
            for part in self._parts
            for value in (
                *vars(part).values(),
                *part._parameters.values(),
                *part._buffers.values(),
                *part._modules.values(),
            )
        ]

    def _trace(
        self,
        function: Callable[..., Any],
        args: Any,
        given: list[Tensor],
        tokens: Shape,
        several: Tensor | None,
    ) -> Routine:
        tape = Tape(tokens, given)
        stand_ins = _stand_ins(tape, args, several)
        with tape:
            result = function(*stand_ins)
        result, shapes = _outputs(tape, result)
        program, tensors = assemble(tuple(tape.steps)), tape.tensors
        # Any other tensor was made where the trace could not see it, and would go stale.
        lasting = {id(tensor) for tensor in (*self.module.parameters(), *self.module.buffers())}
        derived = {n for one in tape.derived for n in one.results}
        require(all(n in derived or id(tensors[n]) in lasting for n in range(len(given), len(tensors))))
        batch, length = tokens if tape.has_sequences else (tape.tokens, 1)
        own = {
            n: tensors[n]
            for n in program.read
            if self._owns_gradients and n >= len(given) and n in program.reached and _is_unwatched(tensors[n])
        }
        held = tensors[len(given) :]
        return Routine(
            program, batch, length, held, tape.derived, own, shapes, tape.rotation, tape.allowed, result
        )


def _is_unwatched(tensor: Tensor) -> bool:
    plain = isinstance(tensor, nn.Parameter) and tensor.requires_grad and tensor.is_contiguous()
    return plain and not (tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def _stand_ins(tape: Tape, args: Any, several: Tensor | None) -> Any:
    """The arguments, with a stand-in for each tensor that has a row for each token."""
    given, dims = iter(enumerate(tape.tensors)), len(tape.token_shape)

    def following() -> Any:
        number, tensor = next(given)
        columns = tuple(tensor.shape[dims:])
        if not (takes(tensor) and tensor.shape[:dims] == tape.token_shape and columns) or columns[-1] % TILE:
            return tensor
        step = tape.add(Step(Kind.TOKENS, tensor.numel() // tape.tokens, number=number))
        return tape.value(step, tape.token_shape, columns)

    def stand_in(leaf: Any) -> Any:
        if several is not None and leaf is several:
            return tape.stack([following() for _ in range(len(several))], 0)
        return following() if isinstance(leaf, Tensor) else leaf

    found = each(stand_in, args)
    require(isinstance(current(found[0]), StandIn))
    return found


def _outputs(tape: Tape, result: Any) -> tuple[Any, list[torch.Size]]:
    """The result with numbers for its tensors, and the shapes of those that the program must make."""
    each(
        lambda leaf: isinstance(leaf, Tensor) and not isinstance(leaf, StandIn) and tape.number(leaf), result
    )
    made: dict[tuple[int, torch.Size], int] = {}

    def number(x: Traced) -> int:
        step = tape.steps[x.whole().step]
        require(x.tape is tape)
        if step.kind is Kind.TOKENS and x.shape == tape.tensors[step.number].shape:
            return step.number
        if (x.step, x.shape) not in made:
            new = len(tape.tensors) + len(made)
            tape.add(Step(Kind.OUTPUT, step.width, x.step, group=not made, number=new))
            made[x.step, x.shape] = new
        return made[x.step, x.shape]

    def numbered(leaf: Any) -> Any:
        if isinstance(leaf, TracedStack):
            return Number([number(part) for part in leaf.parts], leaf.axis)
        if isinstance(leaf, Traced):
            return Number([number(leaf)])
        if isinstance(leaf, Tensor):
            return Number([tape.number(leaf)])
        # Anything else might hold a stand-in.
        require(leaf is None or isinstance(leaf, int | float))
        return leaf

    return each(numbered, result), [shape for _, shape in made]
