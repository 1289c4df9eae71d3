"""Record a user's own model and loop into an ordinary run folder."""

import math
import os
import platform
import traceback
from contextlib import suppress
from numbers import Real
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor, nn

from normlab import __version__
from normlab.config.probe import ProbeConfig
from normlab.errors import ConfigError, RunError
from normlab.external.activations import Activations
from normlab.external.blocks import Blocks, find_blocks
from normlab.external.order import StepOrder
from normlab.external.recorder import Recorder
from normlab.external.weights import Columns, Weights
from normlab.probe.statistics import NORM_INPUT_COLUMNS

_SCHEDULE = ProbeConfig(every=1)
_NO_STREAMS = (
    "The blocks' outputs were not seen, so only parameters were measured. "
    "The model is compiled, or its blocks are lists that are never called."
)


class Probe:
    """Measures every block of any PyTorch model at each step, and judges the run at the end.

        with normlab.Probe(model, optimizer=optimizer) as probe:
            for batch in batches:
                loss = ...
                loss.backward()
                probe.step(loss)
                optimizer.step()
                optimizer.zero_grad()

    `blocks` is a list of modules, its dotted name or their class, where the guess is wrong. `optimizer` adds
    the rate and the columns on Adam's eps. `scaler` takes a GradScaler's factor out of the gradients.
    `floor_loss` is the loss to beat: without it a run can be judged diverged, but not learned or stalled.
    """

    path: Path | None
    """The run's folder; None on every rank but the first, where the probe does nothing."""

    def __init__(
        self,
        model: nn.Module,
        out: str | os.PathLike[str] = "results/runs",
        *,
        blocks: Blocks = None,
        optimizer: torch.optim.Optimizer | None = None,
        scaler: torch.amp.GradScaler | None = None,
        floor_loss: float | None = None,
        name: str | None = None,
    ) -> None:
        self._model = model = _unwrapped(model)
        self._blocks = find_blocks(model, blocks)
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise ConfigError(f"optimizer= is a {type(optimizer).__name__}. Give one optimiser.")
        if scaler is not None and not hasattr(scaler, "is_enabled"):
            raise ConfigError(f"scaler= is a {type(scaler).__name__}. Give the loop's GradScaler.")
        self._optimizer, self._scaler = optimizer, scaler
        floor_loss = _checked_floor(floor_loss)
        self._steps, self._closed, self.path = 0, False, None
        self._weights: Weights | None = None
        self._awaiting_update: Columns | None = None
        if dist.is_available() and dist.is_initialized() and dist.get_rank() > 0:
            return
        kind = type(model).__name__
        config: dict[str, Any] = {"name": str(name or kind), "model": kind, "depth": len(self._blocks)}
        if optimizer is not None:
            # A scheduler has already lowered the rate to the first step of its warm-up.
            group = optimizer.param_groups[0]
            if (lr := group.get("max_lr", group.get("initial_lr", group.get("lr")))) is not None:
                config["lr"] = float(lr)
        self._recorder = Recorder(
            Path(out).expanduser(), config, floor_loss=floor_loss, blocks=list(self._blocks), notes=[]
        )
        self.path = self._recorder.writer.path
        self._activations = Activations(model, self._blocks)
        self._activations.detailed = True
        self._order = StepOrder(model, self._activations.has_gradients)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
            return
        # Whatever broke the loop may break the record too, and must not be hidden by that.
        with suppress(Exception):
            if isinstance(error, Exception):
                self._end("crashed", "".join(traceback.format_exception(error)))
            else:
                self._end("interrupted")

    def close(self) -> None:
        """Remove the hooks and write the verdict. Leaving the `with` block does this."""
        self._end("finished")

    @torch.no_grad()
    def step(self, loss: Tensor | float) -> None:
        """Call once for each optimiser step: after the last backward, before clipping, with the unscaled loss."""
        if self._closed:
            raise RunError("This probe is closed. Make a new one to record another run.")
        if self.path is None:
            return
        loss = torch.as_tensor(loss)
        if loss.numel() != 1:
            raise ConfigError(f"probe.step needs one loss, not a tensor of shape {tuple(loss.shape)}.")
        self._order.check()
        weights = self._weights or self._begin()
        loss_scale, still_scaled = self._loss_scale(weights.device)
        whole, layers = weights.gradients(loss_scale if still_scaled else 1.0)
        self._record_update()
        self._steps = step = self._steps + 1

        streams, inside = self._activations.collect(weights.device, loss_scale)
        if streams:
            # A gradient may well pass through a frozen block, on its way to one that trains.
            reaching = streams["stream_grad_norm"]
            streams["stream_grad_norm"] = reaching.where(reaching != 0, weights.unless_frozen(reaching))
        elif step == 1:
            self._recorder.writer.update(notes=[_NO_STREAMS])
        self._recorder.add("layers", step, layers | streams)
        if self._activations.detailed:
            for name in () if weights.has_attention else NORM_INPUT_COLUMNS:
                inside.pop(name, None)
            matrices = weights.before_update(loss_scale if still_scaled else 1.0, self._eps())
            self._awaiting_update = matrices | inside
        self._activations.detailed = _SCHEDULE.details_due(step + 1)
        self._recorder.add("steps", step, self._scalars(loss, whole))
        self._recorder.end_step(step)

    def _begin(self) -> Weights:
        listed = list(self._blocks)
        names = [listed[place] for place in self._activations.follow_the_calls()]
        weights = self._weights = Weights(self._model, [self._blocks[name] for name in names])
        environment = {
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "normlab": __version__,
            "device": weights.device.type,
            "threads": torch.get_num_threads(),
        }
        parameters = sum(p.numel() for p in self._model.parameters())
        self._recorder.writer.update(blocks=names, parameters=parameters, environment=environment)
        return weights

    def _scalars(self, loss: Tensor, whole: Columns) -> Columns:
        total = whole["grad_norm"]
        # A copy: a loop that sums its losses may go on to change this tensor in place.
        loss = loss.reshape(()).to(total, non_blocking=True, copy=True)
        scaling = self._scaler is not None and self._scaler.is_enabled()
        scalars = {"loss": loss, **whole, "skipped": (loss.isfinite() & ~total.isfinite() & scaling).float()}
        if self._optimizer is not None and (lr := self._optimizer.param_groups[0].get("lr")) is not None:
            scalars["lr"] = torch.zeros_like(total) + lr
        return scalars

    def _loss_scale(self, device: torch.device) -> tuple[Tensor | float, bool]:
        """The scaler's factor, and whether the parameters' gradients still carry it."""
        if self._scaler is None or not self._scaler.is_enabled():
            return 1.0, False
        # The scaler has no public way to tell whether unscale_ has been called.
        stages = [state["stage"].name for state in self._scaler._per_optimizer_states.values()]
        return self._scaler.scale(torch.ones((), device=device)), all(stage == "READY" for stage in stages)

    def _eps(self) -> float | None:
        eps = None if self._optimizer is None else self._optimizer.param_groups[0].get("eps")
        return eps if isinstance(eps, float) else None

    def _record_update(self, completed: bool = True) -> None:
        """A step's change to the weights is known only when the next step, or the end, comes."""
        if self._weights is not None and (columns := self._awaiting_update) is not None:
            self._awaiting_update = None
            update = self._weights.after_update()
            if not completed:
                update.pop("update_ratio", None)
            self._recorder.add("details", self._steps, columns | update)

    def _end(self, status: str, trace: str | None = None) -> None:
        closed, self._closed = self._closed, True
        if closed or self.path is None:
            return
        self._activations.detach()
        self._order.handle.remove()
        try:
            self._record_update(completed=status == "finished")
        finally:
            self._recorder.conclude(status, trace)


def _unwrapped(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise ConfigError(f"Probe needs a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(model, nn.DataParallel) and len(model.device_ids) > 1:
        # Its replicas would share the hooks, each from a thread of its own.
        raise ConfigError(
            "Probe cannot follow DataParallel over several GPUs. DistributedDataParallel works."
        )
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else _unwrapped(compiled)


def _checked_floor(floor_loss: Any) -> float | None:
    if floor_loss is None:
        return None
    number = floor_loss.item() if isinstance(floor_loss, Tensor) and floor_loss.numel() == 1 else floor_loss
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ConfigError(f"floor_loss={floor_loss!r}: give a finite number, or leave it out.")
    return float(number)
