"""The first module of a forward pass whose output is not finite."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.hooks import Hook, first_stream
from normlab.probe.tensors import vector
from normlab.runs.summary import BrokenModule

_MOST_WAITING = 4096


class FirstBroken:
    """Takes one number of each output, and leaves it on the device."""

    def __init__(self, model: nn.Module, as_hook: Callable[..., Hook]) -> None:
        self._kinds: dict[tuple[str, torch.dtype], int] = {}
        self._waiting: list[tuple[int, Tensor]] = []
        self._first: Tensor | None = None
        self.handles = [
            module.register_forward_hook(as_hook(self._see, name or type(model).__name__))
            for name, module in model.named_modules()
            if not isinstance(module, torch.jit.ScriptModule)
        ]

    def take(self) -> Tensor | None:
        """Of the passes since the last call, for `describe`."""
        self._reduce()
        first, self._first = self._first, None
        return first

    def describe(self, taken: Tensor, step: int) -> BrokenModule | None:
        kind, value = taken.tolist()
        if math.isfinite(value):
            return None
        name, dtype = list(self._kinds)[int(kind)]
        overflowed = dtype == torch.float16 and math.isinf(value)
        return {
            "step": step,
            "module": name,
            "dtype": str(dtype).removeprefix("torch."),
            "fp16_overflow": overflowed,
        }

    def _see(self, name: str, module: nn.Module, args: Any, result: Any) -> None:
        if not (torch.is_grad_enabled() or module.training) or torch.is_inference_mode_enabled():
            return
        if type(output := first_stream(result)) is not Tensor or torch._C._functorch.peek_interpreter_stack():
            return
        output = output.detach()
        # A sum is the cheapest, but in fp16 it would itself overflow, and would not tell an infinity from a NaN.
        value = torch.linalg.vector_norm(output, math.inf) if output.dtype == torch.float16 else output.sum()
        self._waiting.append((self._kinds.setdefault((name, output.dtype), len(self._kinds)), value))
        if len(self._waiting) == _MOST_WAITING:
            self._reduce()

    def _reduce(self) -> None:
        if not self._waiting:
            return
        (kinds, values), self._waiting = zip(*self._waiting, strict=True), []
        device = values[-1].device
        seen = torch.stack([value.to(device) for value in values]).float()
        at = (~seen.isfinite()).byte().argmax(0, keepdim=True)
        first = torch.cat([vector(list(map(float, kinds)), device)[at], seen[at]])
        self._first = first if self._first is None else first.where(self._first[1].isfinite(), self._first)
