"""Catch a loop that calls `probe.step` too late, when clipping or a GradScaler has changed the gradients."""

from collections.abc import Callable

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from normlab.errors import ConfigError
from normlab.external.hooks import Hook


class StepOrder:
    """Only the model's first optimiser step is judged, so that no long run is ever ended for this."""

    def __init__(self, model: nn.Module, has_unrecorded_backward: Callable[[], bool]) -> None:
        self._model, self._has_unrecorded_backward = model, has_unrecorded_backward
        self._late: bool | None = None
        # On all optimisers, since the probe need not be given the model's own.
        self.handle = register_optimizer_step_pre_hook(Hook(self._on_step))

    def check(self) -> None:
        if self._late is not None:
            self.handle.remove()
        if self._late:
            raise ConfigError(
                "The optimiser has stepped on gradients that the probe has not seen. Call probe.step(loss) "
                "at every step: after backward(), before clipping, and before the optimiser's or scaler's step."
            )

    def _on_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        stepped = {p for group in optimizer.param_groups for p in group["params"]}
        if self._late is None and not stepped.isdisjoint(self._model.parameters()):
            self._late = self._has_unrecorded_backward()
