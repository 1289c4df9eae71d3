"""One run of a user's model, as Probe and the frameworks' callbacks record it.

A step has three moments: `capture` after the last backward pass, `commit` when its loss is known, and
`updated` after the optimiser's step. Where ranks work together, all of them make the same calls.
"""

import hashlib
import math
import os
import platform
import traceback
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from normlab import __version__
from normlab.config.probe import ProbeConfig
from normlab.errors import ConfigError, RunError
from normlab.external import activations
from normlab.external.facts import Facts, structure
from normlab.external.optimizers import Optimizers
from normlab.external.output import Output, Resume, checked_logger, warn
from normlab.external.ranks import ProbedRanks, is_sharded, splits_only_batches
from normlab.external.stop import Ruin
from normlab.model.foreign.blocks import BlockChoice, find_blocks
from normlab.model.foreign.discovery import discover_layout
from normlab.probe.measuring import checked_statistics
from normlab.probe.recorder import Measured, Recorder
from normlab.probe.routers import routing_columns
from normlab.probe.sink import Sink
from normlab.probe.statistic import Statistic
from normlab.probe.tensors import Columns
from normlab.runs.summary import Environment, Status, Summary

_SCHEDULE = ProbeConfig(every=1)
_STOPPED = "The record ends early"
_MEASURED = ("step", "layer", "loss", "floor", "grad_norm", "outer_grad_norm", "skipped")


class ProbedLoop:
    """`all_ranks` says that every rank makes the same calls, which a sharded model needs in any case.

    `without_activations` is the reason, if there is one, why the model takes no hooks.
    """

    def __init__(
        self,
        model: nn.Module,
        out: str | os.PathLike[str] = "results/runs",
        *,
        blocks: BlockChoice = None,
        optimizer: Any = None,
        scaler: torch.amp.GradScaler | None = None,
        floor_loss: float | None = None,
        name: str | None = None,
        logger: str | None = None,
        statistics: Statistic | Sequence[Statistic] = (),
        stop: bool = False,
        all_ranks: bool = False,
        resume: Resume | None = None,
        clip: float | None = None,
        without_activations: str | None = None,
    ) -> None:
        self.model = model = _unwrapped(model)
        self._blocks = find_blocks(model, blocks)
        self.optimizers, self._sink = Optimizers(optimizer, scaler), Sink(notify=warn)
        self.notes, self._own = self._sink.notes, checked_statistics(statistics)
        floor_loss, logger = checked_floor(floor_loss), checked_logger(logger)
        self._ranks = ProbedRanks(model, together=all_ranks)
        self.steps = resume.step if resume else 0
        self.last_skipped: Tensor | None = None
        self._recorder: Recorder | None = None
        self._captured: Measured | None = None
        self._awaiting: tuple[int, Measured] | None = None
        """A step whose details lack the update."""
        self._has_begun = False
        self._ruin = Ruin(is_resumed=self.steps > 0) if stop else None
        self.on_close: list[Callable[[], object]] = []
        self._output: Output | None = None
        self._activations: activations.Activations | None = None
        self.is_active = self._ranks.rank == 0 or self._ranks.together
        if self._ranks.rank == 0:
            kind = type(model).__name__.removeprefix("FSDP")
            config = {"name": str(name or kind), "model": kind, "depth": len(self._blocks)}
            config |= {"lr": self.optimizers.peak_rate(), "clip": clip or None, "logger": logger}
            config = {key: value for key, value in config.items() if value is not None}
            self._output = Output(Path(out).expanduser(), config, self._sink, resume, self._summary)
            self._output.writer.update(floor_loss=floor_loss, blocks=list(self._blocks))
        self.path = self._output.writer.path if self._output else None
        if not splits_only_batches(model):
            without_activations = "tensor parallelism splits them over the ranks"
        if without_activations:
            self.notes.add(f"Activations were not measured: {without_activations}.")
        elif self.is_active:
            self._activations = activations.Activations(model, self._blocks, self.notes, self._own)
            self._activations.detailed = self._details_due()
        hooked = self._activations is not None and self._output is not None
        self.facts = Facts(model, self.notes, hooked, wants_floor=floor_loss is None, stop=stop)

    def has_unrecorded_backward(self) -> bool:
        return self._activations is not None and self._activations.has_gradients()

    @property
    def has_captured(self) -> bool:
        return self._captured is not None

    def forget_backward(self) -> None:
        """The backward passes so far are no part of the coming step."""
        if self._activations:
            self._activations.forget_gradients()

    def forget_capture(self) -> None:
        self._captured = None

    def skip(self) -> None:
        """Count a step that gets no row."""
        self._captured = None
        self.steps += 1
        self.facts.batches.calls = []
        if self._activations:
            self._activations.reset()
            self._activations.detailed = self._details_due()

    @torch.no_grad()
    def capture(self) -> None:
        """Measure the gradients as they are now. A later capture before `commit` replaces this one."""
        self.updated()
        if self.is_active and not self._has_begun:
            self._begin()
        self._captured = None
        if self.is_active:
            with self.notes.guard(_STOPPED), self._ranks.exchange():
                if self._recorder and _STOPPED not in self.notes.failed:
                    self._captured = self._measure(self._recorder)

    @torch.no_grad()
    def commit(self, loss: Tensor | float) -> None:
        """Record what was captured, or else the gradients as they are now."""
        if not self.has_captured:
            self.capture()
        measured, mean, device = self._captured, None, self._ranks.device
        calls = self.facts.batches.calls
        self.skip()
        if not self.is_active:
            return
        # Here the ranks agree on whether the record goes on.
        with self.notes.guard(_STOPPED), self._ranks.exchange():
            if measured:
                own = _scalar(loss).to(device, torch.float32, non_blocking=device.type != "cpu")
                mean = self._ranks.gather({"loss": own[None]})["loss"].mean()
                if self._output:
                    self.facts.end_step(self.steps, own.clone())
        if measured is None or mean is None:
            self.close("interrupted")
            return
        if measured.awaiting:
            # On every rank and before anything can fail, since `updated` exchanges numbers if this is set.
            self._awaiting = self.steps, Measured(details=measured.details, awaiting=measured.awaiting)
        if self._output and self._recorder:
            with self.notes.guard(_STOPPED):
                overflowed = mean.isfinite() & ~measured.metrics["grad_norm"].isfinite()
                self.last_skipped = overflowed & self.optimizers.scales_the_loss
                metrics = {"loss": mean, **measured.metrics, "skipped": self.last_skipped.float()}
                self._recorder.add(self.steps, Measured(metrics, measured.layers))
                self._output.end_step(self.steps)
        if self._ruin:
            numbers = mean.item(), measured.metrics["grad_norm"].item()
            if reason := self._ruin.reason(*numbers, self.optimizers.scales_the_loss):
                self.facts.batches.calls = calls
                self._stop(reason)
            self._ruin.admit(*numbers)

    def stop_if_ruinous(self, loss: Any) -> None:
        """For a captured step whose update would come before its `commit`."""
        if self._ruin and self._captured and _is_number(loss):
            numbers = _scalar(loss).item(), self._captured.metrics["grad_norm"].item()
            if self._ruin.reason(*numbers, self.optimizers.scales_the_loss):
                self.commit(loss)

    def updated(self, completed: bool = True) -> None:
        """A step's change to the weights is known only after the optimiser has made it."""
        awaiting, self._awaiting = self._awaiting, None
        if awaiting and self._recorder:
            step, measured = awaiting
            with self.notes.guard(_STOPPED):
                if completed:
                    self._recorder.after_update(measured)
                if self._output:
                    self._recorder.add(step, measured)

    def log(self, values: dict[str, Any]) -> None:
        """The user's own numbers, for the latest step."""
        for name, value in values.items():
            if name in (*_MEASURED, *self.optimizers.rate_names, *(one.name for one in self._own)):
                raise ConfigError(f"The probe records {name} itself. Log your value under another name.")
            if not _is_number(value):
                raise ConfigError(f"{name}={value!r:.60}: only single numbers can be logged.")
        if self._output:
            with self.notes.guard(_STOPPED):
                for name, value in values.items():
                    # Each name has a table of its own, as it may come at any steps. Its file's name must suit any disk.
                    table = f"logged-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"
                    self._sink.add(table, self.steps, {name: _scalar(value).clone()})

    def flush(self) -> None:
        if self._output:
            with self.notes.guard(_STOPPED):
                self._output.flush()

    def withdraw_floor(self) -> None:
        self.facts.withdraw_floor()
        if self._output:
            self._output.writer.summary |= {"floor_loss": None, "floor_from_labels": False}

    def end(self, error: BaseException | None = None) -> None:
        """Close, as the exception that ended the loop calls for."""
        if isinstance(error, Exception):
            self.close("crashed", "".join(traceback.format_exception(error)))
        else:
            self.close("finished" if error is None else "interrupted")

    def close(self, status: Status, trace: str | None = None) -> None:
        while self.on_close:
            self.on_close.pop()()
        if not self.is_active:
            return
        self.is_active = False
        self.facts.detach()
        if self._activations:
            self._activations.detach()
        self.updated(completed=status == "finished")
        output, self._output, self._recorder = self._output, None, None
        if output:
            with self.notes.guard("The run has no verdict"):
                output.close("interrupted" if _STOPPED in self.notes.failed else status, trace)

    def _stop(self, reason: str) -> None:
        message = f"Stopped before the update of step {self.steps}: {reason}."
        if self._output:
            self.flush()
            writer = self._output.writer
            if (broken := writer.summary.get("non_finite_module")) and broken["step"] == self.steps:
                message += f" The first output that is not finite is that of {broken['module']}."
            with self.notes.guard("The evidence was not saved"):
                writer.update(stop={"step": self.steps, "reason": reason})
                path = self.facts.batches.save(writer.path, self.steps, reason)
                message += f" The batch and the weights are in {path}."
        self.close("stopped")
        raise RunError(message)

    def _summary(self) -> Summary:
        # A loop may add groups to its optimiser as it goes.
        self.facts.left_out.held |= self.optimizers.parameters()
        return self.facts.summary(self.steps)

    def _details_due(self) -> bool:
        return _SCHEDULE.details_due(self.steps + 1)

    def _begin(self) -> None:
        parameters = list(self.model.parameters())
        # The loss is computed where the last trained parameter is.
        homes = [p.grad.device for p in parameters if p.grad is not None]
        was_together = self._ranks.together
        self._ranks.confirm(homes[-1] if homes else self._ranks.device)
        if self._ranks.world > 1 and not self._ranks.together and is_sharded(self.model):
            raise ConfigError(
                "The model is sharded, so every rank needs a probe on it: make them after fully_shard. "
                "A pipeline, whose ranks hold different layers, cannot be probed."
            )
        self._has_begun = True
        if was_together and not self._ranks.together:
            self.notes.add("Not every rank has the probe, so the loss and the activations are rank 0's own.")
            if self._ranks.rank:
                self.close("finished")
                return
        with self.notes.guard(_STOPPED):
            listed = list(self._blocks)
            names = (
                [listed[at] for at in self._activations.follow_the_calls()] if self._activations else listed
            )
            layout = discover_layout(self.model, [self._blocks[name] for name in names])
            self._recorder = Recorder(layout, self._sink, self._ranks, self._own)
            environment: Environment = {
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "normlab": __version__,
                "device": self._ranks.device.type,
                "threads": torch.get_num_threads(),
            }
            if self._output:
                self.facts.left_out.held |= self.optimizers.parameters()
                self._output.writer.update(**structure(self.model, names) | {"environment": environment})

    def _measure(self, recorder: Recorder) -> Measured:
        device, detailed = self._ranks.device, self._details_due()
        streams: Columns = {}
        details: Columns = {}
        if self._activations:
            with self.notes.guard(activations.FAILED):
                # The recorded loss is the mean of the ranks' losses.
                scale = self.optimizers.loss_scale(device) * self._ranks.size
                streams, details = self._activations.measure(device, scale)
                self._sink.routings = self._activations.routings()
        if detailed and self._output:
            self.facts.left_out.see(self.steps + 1)
        scales = self.optimizers.gradient_scales(recorder.weights.parameters, device)
        rates, eps = self.optimizers.rates(device), self.optimizers.eps() if detailed else None
        measured = recorder.after_backward(streams, detailed, scales, eps)
        measured.metrics |= rates
        measured.layers |= routing_columns(self._sink.routings, len(self._blocks), device)
        if recorder.layout.blocks[0].branches[0].name != "attn":
            details = {
                name: values for name, values in details.items() if name not in activations.NORM_INPUTS
            }
        measured.details |= details
        return measured


def _unwrapped(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise ConfigError(f"Probe needs a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(model, nn.DataParallel) and len(model.device_ids) > 1:
        # Its replicas would share the hooks, each from a thread of its own.
        raise ConfigError(
            "Probe does not support DataParallel over several GPUs. Use DistributedDataParallel."
        )
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else _unwrapped(compiled)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (hasattr(value, "shape") and math.prod(value.shape) == 1)


def _scalar(value: Any) -> Tensor:
    """A tensor stays on its device, so that nothing waits for it."""
    if hasattr(value, "full_tensor"):
        value = value.full_tensor()
    return (
        value.detach().reshape(())
        if isinstance(value, Tensor)
        else torch.tensor(value, dtype=torch.float64).reshape(())
    )


def checked_floor(floor_loss: Any) -> float | None:
    if floor_loss is None:
        return None
    if not _is_number(floor_loss) or not math.isfinite(number := _scalar(floor_loss).item()):
        raise ConfigError(f"floor_loss={floor_loss!r}: give a finite number, or leave it out.")
    return float(number)
