"""Hold the calls of `probe.step` against the optimisers' steps, so that each update gets one row."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from normlab.errors import ConfigError
from normlab.external.hooks import Hook
from normlab.external.recording import ProbedLoop

_TOO_OFTEN = (
    "probe.step was called more often than the optimiser stepped, so the record's steps are not updates, and "
    "it is not judged against floor_loss. With gradient accumulation, call probe.step once for each update: "
    "after the last micro-batch's backward(), with the mean loss."
)


class StepOrder:
    def __init__(self, recording: ProbedLoop) -> None:
        self._recording = recording
        self._is_ours: WeakKeyDictionary[torch.optim.Optimizer, bool] = WeakKeyDictionary()
        self._late: bool | None = None
        self._has_row = False
        """Whether the coming update has been recorded."""
        self._in_closure = self._is_repeat = False
        self._closure_owner: torch.optim.Optimizer | None = None
        self._calls = self._calls_without_update = 0
        # On all optimisers, since the probe need not be given the model's own.
        self.handle = register_optimizer_step_pre_hook(Hook(self._before_update))

    def admit(self) -> bool:
        """Whether this call of `probe.step` gets a row."""
        if self._late:
            raise ConfigError(
                "The optimiser has stepped on gradients that the probe has not seen. Call probe.step(loss) "
                "at every step: after backward(), before clipping, and before the optimiser's or scaler's step."
            )
        if self._in_closure and self._is_repeat:
            return False
        skipped = self._recording.last_skipped
        self._calls += 1
        self._calls_without_update += self._has_row and not (skipped is not None and skipped.item())
        self.check_count()
        # Inside a closure, or after one, the update has been counted already.
        self._has_row = not (self._in_closure or self._recording.has_captured)
        self._is_repeat = self._in_closure
        return True

    def check_count(self) -> None:
        """A loop may skip an update now and then. One that updates by hand shows no optimiser at all."""
        idle = self._calls_without_update
        if self._late is not None and idle > 1 and 3 * idle >= self._calls:
            self._recording.withdraw_floor()
            self._recording.notes.add(_TOO_OFTEN, warn=True)

    def _before_update(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._is_ours.get(optimizer):
            stepped = {p for group in optimizer.param_groups for p in group["params"]}
            self._is_ours[optimizer] = not stepped.isdisjoint(self._recording.model.parameters())
            if self._is_ours[optimizer]:
                self._recording.facts.left_out.held |= stepped
        if not self._is_ours[optimizer] or self._in_closure:
            return None
        has_row, self._has_row = self._has_row, False
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if self._late is None:
            # Only the first update is judged, so that no long run is ever ended for this.
            self._late = not callable(closure) and self._recording.has_unrecorded_backward()
        if not callable(closure):
            return None
        if optimizer is self._closure_owner or not self._recording.has_captured:
            # The loop may have left out probe.step since this optimiser's last closure.
            self._closure_owner = optimizer
            self._recording.forget_capture()
        self._is_repeat = has_row or self._recording.has_captured
        if "closure" in kwargs:
            return args, kwargs | {"closure": self._watched(closure)}
        return (args[0], self._watched(closure), *args[2:]), kwargs

    def _watched(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        """The first evaluation counts, of the several that L-BFGS makes. `probe.step` may come after them all."""

        def evaluate(*args: Any, **kwargs: Any) -> Any:
            self._in_closure = True
            try:
                loss = closure(*args, **kwargs)
            finally:
                self._in_closure = False
            if self._is_repeat:
                self._recording.forget_backward()
            else:
                self._recording.capture()
                self._recording.stop_if_ruinous(loss)
            self._is_repeat = True
            return loss

        return evaluate
