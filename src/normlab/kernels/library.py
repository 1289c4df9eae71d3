"""Compile the C files in c/, once, and call them."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from normlab.data import cache as disk_cache
from normlab.errors import DataError

_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_VECTOR_FLAGS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]}
# Apple's compiler has no OpenMP, so there each half-batch runs its kernels on one thread.
_FLAGS += ["-fopenmp"] * (sys.platform == "linux")
_active: ctypes.CDLL | None = None


class Unavailable(Exception):
    """The kernels cannot be built or loaded here."""


@cache
def load(instructions: str = INSTRUCTIONS) -> ctypes.CDLL:
    sources = sorted(Path(__file__).parent.glob("c/*.[ch]"))
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise Unavailable(f"CC={os.environ['CC']} is not a command ({str(error).lower()})") from error
    command = [*compiler, *_FLAGS, *_VECTOR_FLAGS.get(instructions, [])]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = disk_cache.entry(digest, command, sys.platform, platform.machine(), kind="kernels")

    def build(scratch: Path) -> None:
        files = [str(path) for path in sources if path.suffix == ".c"]
        try:
            subprocess.run(
                [*command, *files, "-lm", "-o", scratch / "kernels.so"], check=True, capture_output=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"the C compiler `{command[0]}` is missing or failed") from error

    try:
        disk_cache.ensure(folder, build)
        library = ctypes.CDLL(str(folder / "kernels.so"))
    except (DataError, OSError) as error:
        raise Unavailable(str(error)) from error
    return library


@contextmanager
def using(library: ctypes.CDLL | None) -> Iterator[None]:
    """Outside this context models run on PyTorch alone, so that its transforms and second derivatives work."""
    global _active
    before, _active = _active, library
    try:
        yield
    finally:
        _active = before


def is_active() -> bool:
    return _active is not None


def takes(x: Tensor) -> bool:
    return _active is not None and x.dtype is torch.float32 and x.is_cpu and type(x) in (Tensor, nn.Parameter)


def _structure(**fields: Any) -> Any:
    """A structure of pass.h. Each keyword names a C type's fields, in order."""
    kinds = {"longs": ctypes.c_long, "floats": ctypes.c_float, "pointers": ctypes.c_void_p}
    listed = [(name, kinds[kind]) for kind, names in fields.items() for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": listed})


_Settings = _structure(
    longs="batch length width centred heads causal inner activation post",
    floats="norm_eps qk_eps logit_scale skip_scale branch_scale",
    pointers="rotation allowed squares inner_squares logits",
)
_POINTED_AT = ("rotation", "allowed", "inner_squares", "logits")
_Pass = _structure(longs="threads", pointers="x kept y dy dx parameters gradients sizes")


@dataclass(slots=True)
class Call:
    """One use of a kernel on [batch, length, ...]. `kept_width` counts the floats a token that it keeps for backward.

    With `into_grads`, backward adds to each parameter's `.grad` itself, which autograd and its hooks do not see.
    """

    kernel: str
    settings: dict[str, float]
    parameters: Sequence[Tensor | None]
    kept_width: int = 0
    rotation: Tensor | None = None
    allowed: Tensor | None = None
    into_grads: bool = False
    inner_squares: Tensor | None = None
    logits: Tensor | None = None
    squares: "array[float]" = field(init=False, default_factory=lambda: array("d", (0, 0)))
    """After a block's backward pass: the sums of the squares of its output's gradient, and of that output."""

    def __call__(self, x: Tensor) -> Tensor:
        inputs = () if self.into_grads else [p if p is None else p.contiguous() for p in self.parameters]
        return _Differentiable.apply(self, x.contiguous(), *inputs)  # type: ignore[no-any-return,no-untyped-call]

    def run(self, tensors: Sequence[Any], parameters: Sequence[Any], gradients: Sequence[Any] = ()) -> None:
        """`tensors` are x, kept, y, dy and dx."""
        shape, sizes = tensors[0].shape, [0 if p is None else p.numel() for p in parameters]
        pointers = {name: t.data_ptr() for name in _POINTED_AT if (t := getattr(self, name)) is not None}
        settings = _Settings(*shape[:2], squares=self.squares.buffer_info()[0], **pointers, **self.settings)
        lists = [array("q", items) for items in (_addresses(parameters), _addresses(gradients), sizes)]
        passed = _Pass(
            torch.get_num_threads(), *_addresses(tensors), *(one.buffer_info()[0] for one in lists)
        )
        if getattr(_active, self.kernel)(ctypes.byref(passed), ctypes.byref(settings)):
            raise MemoryError(f"The {self.kernel} kernel could not allocate its working memory.")


def block_that_made(output: Tensor) -> Call | None:
    call = getattr(output.grad_fn, "call", None)
    return call if isinstance(call, Call) and call.kernel == "block" else None


def _addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, x: Tensor, *inputs: Tensor | None) -> Tensor:
        batch, length, _ = x.shape
        y = x.new_empty(batch, length, int(call.settings["width"]))
        kept = x.new_empty(batch * length * call.kept_width) if call.kept_width else None
        call.run((x, kept, y, None, None), inputs or call.parameters)
        ctx.call = call
        ctx.save_for_backward(x, kept, *inputs)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, kept, *inputs), call = ctx.saved_tensors, ctx.call
        returned = [p if p is None else torch.zeros_like(p) for p in inputs]
        dx, dy = torch.empty_like(x), dy.contiguous()
        call.run((x, kept, None, dy, dx), inputs or call.parameters, returned or _grads(call.parameters))
        return None, dx, *returned


def _grads(parameters: Sequence[Tensor | None]) -> list[Tensor | None]:
    for parameter in parameters:
        if parameter is not None and parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    return [p if p is None else p.grad for p in parameters]
