"""The largest value that each module gives, in the order in which they give it."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.hooks import first_stream
from normlab.inspection.subject import Subject

_MASKING = -1e9


@dataclass(frozen=True)
class Peak:
    module: nn.Module
    side: str
    """output, or input: a gated FFN's product is no module's output."""
    value: float


class Ranges:
    """Padding counts too, since a NaN there reaches the real tokens through attention and the gradient."""

    def __init__(self, subject: Subject, hooks: ExitStack) -> None:
        self.peaks: list[Peak] = []
        self._model = subject.model
        for module in subject.model.modules():
            if isinstance(module, torch.jit.ScriptModule):
                continue
            if not list(module.children()) and any(p.ndim >= 2 for p in module.parameters()):
                hooks.enter_context(module.register_forward_pre_hook(self._on_input))
            hooks.enter_context(module.register_forward_hook(self._on_output))

    def first_past(self, limit: float) -> Peak | None:
        return next((peak for peak in self.peaks if limit < peak.value < math.inf), None)

    def first_not_finite(self) -> Peak | None:
        return next((peak for peak in self.peaks if not math.isfinite(peak.value)), None)

    def largest(self) -> Peak | None:
        finite = (peak for peak in self.peaks if math.isfinite(peak.value))
        return max(finite, key=lambda peak: peak.value, default=None)

    def _on_input(self, module: nn.Module, args: Any) -> None:
        self._add(module, "input", first_stream(args))

    def _on_output(self, module: nn.Module, args: Any, output: Any) -> None:
        x = first_stream(output)
        if x is not None and (module is self._model or next(module.parameters(), None) is None):
            # It may be a mask, or logits with some tokens ruled out.
            x = x.detach().masked_fill(x <= max(_MASKING, torch.finfo(x.dtype).min), 0)
        self._add(module, "output", x)

    def _add(self, module: nn.Module, side: str, x: Tensor | None) -> None:
        if x is not None:
            self.peaks.append(Peak(module, side, x.detach().abs().amax().item()))
