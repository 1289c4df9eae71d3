"""`stop=True`: which step must not be applied, and the evidence that lets it be run again."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.ranks import is_sharded
from normlab.judge.formatting import figure
from normlab.runs.folder import EVIDENCE, atomic_file

# Factors on the largest gradient so far. Late in a healthy run, a hard batch is far above the recent ones.
_SPIKE, _SPIKE_WITH_LOSS = 100, 10
# A resumed run lacks its early steps, which have the largest gradients.
_FEWEST_STEPS, _FEWEST_AFTER_RESUME = 5, 50
# Twice what a loss scaler needs to come down from its first scale to 1.
_MOST_SKIPS = 32


class Ruin:
    def __init__(self, is_resumed: bool) -> None:
        self._to_learn = _FEWEST_AFTER_RESUME if is_resumed else _FEWEST_STEPS
        self._loss, self._norm, self._skips = -math.inf, 0.0, 0

    def reason(self, loss: float, norm: float, has_scaler: bool) -> str | None:
        """Why a step with this loss and gradient norm must not be applied."""
        if not math.isfinite(norm):
            if not math.isfinite(loss):
                return "the loss and the gradient are not finite"
            if not has_scaler:
                return "the gradient is not finite"
            is_stuck = self._skips >= _MOST_SKIPS
            return f"the gradient is not finite after {self._skips} skips in a row" if is_stuck else None
        has_blown_up = loss > self._loss + max(abs(self._loss), 1)
        if self._to_learn <= 0 and norm > (_SPIKE_WITH_LOSS if has_blown_up else _SPIKE) * self._norm:
            return (
                f"the gradient norm is {figure(norm)} and the loss {figure(loss)}, against at most "
                f"{figure(self._norm)} and {figure(self._loss)} before"
            )
        return None

    def admit(self, loss: float, norm: float) -> None:
        self._skips = 0 if math.isfinite(norm) else self._skips + 1
        if math.isfinite(loss) and 0 < norm < math.inf:
            self._loss, self._norm = max(self._loss, loss), max(self._norm, norm)
            self._to_learn -= 1


class BatchKeeper:
    """The model's calls in the current step, in memory."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.calls: list[dict[str, Any]] = []

    def see(self, model: nn.Module, args: Any, kwargs: Any, method: str = "forward") -> None:
        if not torch.is_grad_enabled():
            return
        device = next(model.parameters()).device
        generators = None if device.type == "cpu" else torch.get_device_module(device)
        is_mixed = torch.is_autocast_enabled(device.type)
        call = {
            "method": method,
            "args": _copied(args),
            "kwargs": _copied(kwargs),
            "cpu_rng": torch.get_rng_state(),
            "device_rng": generators.get_rng_state(device) if generators else None,
            "autocast": str(torch.get_autocast_dtype(device.type)).removeprefix("torch.")
            if is_mixed
            else None,
        }
        self.calls.append(call)

    def save(self, folder: Path, step: int, reason: str) -> Path:
        """Tensors and plain values only, so that it loads with `weights_only=True`."""
        model, config = self._model, getattr(self._model, "config", None)
        is_published = type(model).__module__.startswith("transformers.") and config is not None
        evidence = {
            "step": step,
            "reason": reason,
            "weights": None if is_sharded(model) else _copied(model.state_dict(), clone=False),
            "calls": [call for call in self.calls if call["method"] == "forward"] or self.calls,
            "hf_class": type(model).__name__ if is_published else None,
            "hf_config": _copied(config.to_dict()) if config is not None and is_published else None,
        }
        with atomic_file(folder / EVIDENCE) as file:
            torch.save(evidence, file)
        return folder / EVIDENCE


def _copied(value: Any, clone: bool = True) -> Any:
    """A loop may write into its batch. An object of any other class becomes None."""
    if isinstance(value, Tensor):
        return value.detach().clone() if clone else value
    if isinstance(value, Mapping):
        return {key: _copied(item, clone) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_copied(item, clone) for item in value)
    return value if type(value) in (bool, int, float, str) else None
