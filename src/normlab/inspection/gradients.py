"""The gradient in fp32, and again under autocast as mixed-precision training would take it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from normlab.inspection.ranges import Peak, Ranges
from normlab.inspection.subject import PassArguments, Subject
from normlab.probe.activations import wide
from normlab.probe.norms import norms
from normlab.runs.columns import FP16_LIMIT

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm, _aten.convolution, _aten.convolution_backward)
# Where torch.amp.GradScaler starts.
_FIRST_SCALE = 2.0**16
_SCALES_TRIED, _BACKOFF = 4, 16


@dataclass
class Backward:
    """The gradient of the mean loss over some calls."""

    scale: float = 1.0
    loss: float = 0.0
    is_of_loss: bool = True
    """False where the model has none, and `_random_direction` stands in."""
    of: dict[Tensor, Tensor] = field(default_factory=dict)
    of_streams: dict[nn.Module, float] = field(default_factory=dict)
    not_finite: Peak | None = None
    """Where the forward pass first was not finite."""

    def norm(self, parameters: Iterable[Tensor]) -> float:
        return math.hypot(*(norms([self.of[p]]).item() for p in parameters if p in self.of))

    def cosine(self, other: "Backward", parameters: Iterable[Tensor]) -> float:
        """NaN where this gradient is zero or either is not finite, and 0 where only the other has vanished."""
        shared = [p for p in parameters if p in self.of and p in other.of]
        own, others = self.norm(shared), other.norm(shared)
        if not (0 < own < math.inf and others < math.inf):
            return math.nan
        if not others:
            return 0.0
        return min(1.0, sum((self.of[p] / own * (other.of[p] / others)).sum().item() for p in shared))


def backward(
    subject: Subject, calls: Sequence[PassArguments], dtype: torch.dtype | None = None, scale: float = 1.0
) -> Backward:
    found = Backward(scale)

    def watch(block: nn.Module, args: Any, output: Any) -> None:
        def note(gradient: Tensor) -> None:
            size = norms([gradient]).item() / scale
            found.of_streams[block] = math.hypot(found.of_streams.get(block, 0), size)

        if (state := subject.state(output)) is not None and state.requires_grad:
            state.register_hook(note)

    for call in calls:
        with torch.enable_grad(), ExitStack() as emulation:
            if dtype is not None and subject.device.type == "cpu":
                emulation.enter_context(sdpa_kernel(SDPBackend.MATH))
                emulation.enter_context(_WideProducts(dtype))
            # The cache would hand the fp16 pass's weights to the bf16 pass.
            autocast = torch.autocast(subject.device.type, dtype, dtype is not None, cache_enabled=False)
            with ExitStack() as hooks, autocast:
                ranges = Ranges(subject, hooks)
                for block in subject.blocks:
                    hooks.enter_context(block.register_forward_hook(watch))
                loss = call.loss_of(output := subject(call))
                found.is_of_loss = loss is not None
                loss = wide(_random_direction(call.prediction(output)) if loss is None else loss) / len(calls)
            found.loss += loss.item()
            if not math.isfinite(found.loss):
                found.of, found.of_streams, found.not_finite = {}, {}, ranges.first_not_finite()
                return found
            gradients = torch.autograd.grad(loss * scale, subject.parameters, allow_unused=True)
        for p, gradient in zip(subject.parameters, gradients, strict=True):
            if gradient is not None:
                gradient = gradient.to_dense() if scale == 1 else gradient.to_dense() / scale
                found.of[p] = found.of[p] + gradient if p in found.of else gradient
        del gradients
    return found


def half_backward(
    subject: Subject, calls: Sequence[PassArguments], dtype: torch.dtype, exact: Backward
) -> Backward:
    """In fp16 the loss is scaled, and the scale lowered until the gradient is finite, as by a loss scaler."""
    if dtype != torch.float16:
        return backward(subject, calls, dtype)
    largest = max((gradient.abs().max().item() for gradient in exact.of.values()), default=0.0)
    # A scale at which the fp32 gradient itself would overflow needs no trial.
    scale = min(_FIRST_SCALE, 2.0 ** math.floor(math.log2(FP16_LIMIT / 2 / max(largest, 1e-30))))
    for _ in range(_SCALES_TRIED):
        found = backward(subject, calls, dtype, scale)
        if math.isfinite(found.norm(found.of)):
            break
        scale /= _BACKOFF
    return found


def _random_direction(prediction: Tensor | None) -> Tensor:
    """Without a loss, a fixed random direction in the output still shows how gradients flow back."""
    if prediction is None:
        raise ValueError("the model returns no floating-point tensor")
    direction = torch.randn(prediction.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return (prediction * direction.to(prediction)).sum() / math.sqrt(prediction.numel())


class _WideProducts(TorchDispatchMode):
    """Sums a half-precision product in fp32 and rounds the result, as a GPU does.

    A CPU without instructions for the type would take a hundred times as long.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dtype = dtype

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.overloadpacket not in _PRODUCTS or args[0].dtype != self._dtype:
            return func(*args, **(kwargs or {}))
        result = func(*tree_map_only(Tensor, wide, args), **(kwargs or {}))
        return tree_map_only(Tensor, lambda x: x.to(self._dtype), result)
