"""What the user's optimisers and loss scaler say about a step: rates, Adam's eps, and the scale on each gradient."""

import gc
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from normlab.errors import ConfigError
from normlab.probe.tensors import Columns, vector


def unwrapped(optimizer: Any) -> Any:
    """Accelerate and Lightning hand out wrappers, while hooks and scalers know the optimiser inside."""
    inner = getattr(optimizer, "optimizer", None)
    return unwrapped(inner) if isinstance(inner, torch.optim.Optimizer) else optimizer


class Optimizers:
    def __init__(self, optimizer: Any, scaler: torch.amp.GradScaler | None) -> None:
        given = optimizer if isinstance(optimizer, list | tuple) else [] if optimizer is None else [optimizer]
        for one in given:
            if not hasattr(one, "param_groups"):
                raise ConfigError(
                    f"optimizer= holds a {type(one).__name__}. Give an optimiser, or a list of them."
                )
        if scaler is not None and not hasattr(scaler, "is_enabled"):
            raise ConfigError(f"scaler= is a {type(scaler).__name__}. Give the loop's GradScaler.")
        self.all, self._scaler = list(map(unwrapped, given)), scaler
        self.rate_names = ["lr" if place == 1 else f"lr_{place}" for place in range(1, len(given) + 1)]
        self._by_id = {id(one): one for one in self.all}

    @property
    def scales_the_loss(self) -> bool:
        return self._scaler is not None and self._scaler.is_enabled()

    def parameters(self) -> set[Tensor]:
        return {p for one in self.all for group in one.param_groups for p in group["params"]}

    def peak_rate(self) -> float | None:
        """A scheduler has already lowered the rate to the first step of its warm-up."""
        group = self.all[0].param_groups[0] if self.all else {}
        rate = group.get("max_lr", group.get("initial_lr", group.get("lr")))
        return None if rate is None else float(rate)

    def rates(self, device: torch.device) -> Columns:
        found = zip(self.rate_names, (one.param_groups[0].get("lr") for one in self.all), strict=True)
        # A sum, because a rate may be a tensor that the scheduler changes in place.
        return {name: torch.zeros((), device=device) + rate for name, rate in found if rate is not None}

    def eps(self) -> dict[nn.Parameter, float]:
        """For the parameters whose update is divided by their gradient's running RMS plus eps."""
        return {
            parameter: group["eps"]
            for one in self.all
            for group in one.param_groups
            if _is_like_adam(one, group)
            for parameter in group["params"]
        }

    def loss_scale(self, device: torch.device) -> Tensor | float:
        if self._scaler is None or not self._scaler.is_enabled():
            return 1.0
        home = device if self._scaler._scale is None else self._scaler._scale.device
        return self._scaler.scale(torch.ones((), device=home)).to(device)

    def gradient_scales(self, parameters: Sequence[nn.Parameter], device: torch.device) -> Tensor | float:
        """The factor that each gradient still carries. A scaler unscales one optimiser's at a time."""
        if self._scaler is None or not self._scaler.is_enabled():
            return 1.0
        # The scaler has no public way to tell for whom unscale_ has been called, and keeps only their ids.
        done = [
            key for key, state in self._scaler._per_optimizer_states.items() if state["stage"].name != "READY"
        ]
        if not self._by_id.keys() >= set(done):
            living = (one for one in gc.get_objects() if id(one) in done)
            self._by_id |= {id(one): one for one in living}
        unscaled = {p for key in done for group in self._by_id[key].param_groups for p in group["params"]}
        scaled = vector([p not in unscaled for p in parameters], device, torch.bool)
        return torch.where(scaled, self.loss_scale(device), 1.0)


def _is_like_adam(optimizer: Any, group: dict[str, Any]) -> bool:
    """Muon's eps guards a normalisation. Some Muon classes also run Adam, on the groups that they mark so."""
    is_muon = group.get("use_muon", "muon" in type(optimizer).__name__.lower())
    keeps_rms = "betas" in group or isinstance(optimizer, torch.optim.RMSprop)
    return keeps_rms and not is_muon and isinstance(group.get("eps"), float) and group["eps"] > 0
