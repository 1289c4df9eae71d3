"""The rate over the critical rate along the real update (critical sharpness, arXiv:2601.16979)."""

from collections.abc import Callable

import torch

from normlab.probe.layers import StepLayers
from normlab.probe.statistic import Statistic

_DOUBLINGS, _BISECTIONS = 10, 3


class Sharpness(Statistic):
    name = "rate_over_critical"
    label = "Rate over the critical rate"
    definition = "The step taken, over the shortest step along the same update that raises the batch's loss."
    when = "update"
    log_scale = True

    def before_update(self, layers: StepLayers) -> None:
        self._before = _loss(layers)
        self._old = [p.detach().clone() for p in layers.model.parameters()]

    def measure(self, layers: StepLayers) -> float | None:
        weights = [p.detach() for p in layers.model.parameters()]
        old, new, self._old = self._old, [p.clone() for p in weights], []

        def rise(length: float) -> float:
            for weight, start, end in zip(weights, old, new, strict=True):
                weight.copy_(torch.lerp(start, end, length))
            return _loss(layers) - self._before

        try:
            critical = critical_length(rise)
        finally:
            # Stepping back would round, and so change the run.
            for weight, end in zip(weights, new, strict=True):
                weight.copy_(end)
        return critical and 1 / critical


def _loss(layers: StepLayers) -> float:
    if layers.loss is None:
        raise ValueError("it must take the loss again, which only `normlab train` can do")
    return float(layers.loss())


def critical_length(rise: Callable[[float], float]) -> float | None:
    """Where the loss is back at its start. None if the update leads uphill, as momentum can, or nowhere."""
    slopes: dict[float, float] = {}

    def falls(length: float) -> bool:
        slopes[length] = rise(length) / length
        return slopes[length] < 0

    is_short, length = falls(1.0), 1.0
    factor = 2.0 if is_short else 0.5
    for _ in range(_DOUBLINGS):
        if falls(length := length * factor) != is_short:
            break
    else:
        return None
    low, high = sorted((length, length / factor))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if falls(middle) else (low, middle)
    # On a quadratic the slope of the chord is linear in the length. A loss that is not finite gives no slope.
    share = slopes[low] / (slopes[low] - slopes[high])
    return low + (high - low) * (share if share > 0 else 0.5)
