"""One optimiser step. Nothing here waits for the device."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from normlab.config import Config
from normlab.data import IGNORE, Batch
from normlab.kernels.swap import accelerate
from normlab.model.init import derived_seed
from normlab.model.layout import Layout
from normlab.model.passes import Traceless
from normlab.optim.clipping import GUARDS
from normlab.optim.qk_clip import QKClip
from normlab.optim.schedules import learning_rate
from normlab.probe.batch import DeviceBatch
from normlab.probe.measuring import statistics_of
from normlab.probe.ranks import Ranks
from normlab.probe.recorder import Measured, Recorder
from normlab.probe.sink import Sink
from normlab.probe.streams import StreamWatch, combined
from normlab.probe.tensors import Columns
from normlab.runs.handover import for_model
from normlab.trainer import machine
from normlab.trainer.exact_attention import ExactAttention
from normlab.trainer.replicated import Replicated
from normlab.trainer.world import World

# Without gradients, this many ranks' micro-batches need less memory than one does in a step.
_MOST_SHARES = 8


class _Counts(NamedTuple):
    """Of a step's whole batch, on all ranks."""

    targets: int
    tokens: int

    @classmethod
    def of(cls, batch: Batch) -> "_Counts":
        tokens = batch.inputs.size if batch.real is None else np.count_nonzero(batch.real)
        return cls(int(np.count_nonzero(batch.targets != IGNORE)), int(tokens))


class Stepper:
    """Takes the layout of a new model that is on the CPU. Use `self.layout` from then on."""

    def __init__(self, layout: Layout, config: Config, world: World, sink: Sink | None = None) -> None:
        self.model, self.config, self.world = layout.model, config, world
        statistics = statistics_of(config)
        self.guard = GUARDS[config.spike_guard](config, world.device)
        self._qk_clip = QKClip(layout, config.qk_clip) if config.qk_clip else None
        self.exact = ExactAttention(layout, config, world)
        if config.compile:
            machine.compile_blocks(layout, world.device)
        self.weights = spread(config, world)(layout, config, world)
        self.layout = layout = self.weights.layout
        self.optimizer, self.scaler = self.weights.optimizer, self.weights.loss_scaler()
        accelerate(self.model, one_process=world.size == 1)
        ranks = Ranks(world.device, world.size, world.shards(config))
        self.recorder = Recorder(layout, sink or Sink(), ranks, statistics)
        for note in layout.notes:
            self.recorder.sink.notes.add(note, warn=True)
        eps = self.optimizer.matrix_eps
        self._eps = {matrix.parameter: eps for matrix in layout.matrices} if eps else {}
        self._one = torch.ones((), device=world.device)

    def __call__(self, step: int, batch: Batch) -> Measured:
        config, world = self.config, self.world
        self.set_progress(step - 1)
        loss, log_z, streams = self._take_gradient(batch, step)

        detailed, fixed_loss = config.probe.details_due(step, config.steps), partial(self._loss_on, batch)
        measured = self.recorder.after_backward(streams, detailed, eps=self._eps, loss=fixed_loss)
        if detailed:
            with self.weights.measuring():
                measured.details |= self.recorder.extra_pass(self._for_details(batch), config.batch_size)

        total = measured.metrics["grad_norm"]
        guard = self.guard(loss, total)
        if (config.clip or guard.record) and not (guard.factor.is_cpu and guard.factor == 1):
            torch._foreach_mul_(self.optimizer.gradients, guard.factor)
        skip = ~total.isfinite() if guard.skip is None and self.scaler.is_enabled() else guard.skip
        self.optimizer.step(learning_rate(config, step), skip)
        self.scaler.update()
        measured.occasional = guard.record | self.exact.record
        if self._qk_clip is not None:
            largest = world.largest(self._qk_clip.take_largest())
            measured.occasional |= self._qk_clip.clip(largest, skip, self.weights.changing)
        self.weights.project()
        self.layout.after_step()
        self.recorder.after_update(measured)

        skipped = (loss.isfinite() & ~total.isfinite() & (skip is not None)).float()
        measured.metrics = {"loss": loss, "log_z": log_z, **measured.metrics}
        measured.metrics |= {"clip_factor": guard.factor, "skipped": skipped}
        return measured

    def set_progress(self, steps_done: int) -> None:
        self.layout.set_progress(steps_done, for_model(self.config, steps_done).steps)

    def _take_gradient(self, batch: Batch, step: int) -> tuple[Tensor, Tensor, Columns | None]:
        """Leaves the unscaled gradient of the whole batch. Returns loss, ln Z and the stream's vectors if due."""
        world = self.world
        micro_batches, counts = self._share_of(batch), _Counts.of(batch)
        passes = self.exact.checked(lambda: self._passes(micro_batches, step, counts))
        self.weights.sum_gradients()
        self.scaler.unscale_(self.optimizer)  # type: ignore[arg-type]
        loss, log_z = world.sum(torch.stack([sums for sums, _ in passes]).sum(0)) / counts.targets
        streams = [one for _, one in passes if one is not None]
        return loss, log_z, combined(streams) if streams else None

    def _passes(
        self, micro_batches: list[DeviceBatch], step: int, counts: _Counts
    ) -> list[tuple[Tensor, Columns | None]]:
        # Seeded by step, so a resumed run needs no saved generator and may have another number of ranks.
        machine.seed_dropout(
            derived_seed(self.config.seed, "dropout", step, self.world.rank), self.world.device
        )
        self.optimizer.zero_grad()
        return [self._backward(micro, micro is micro_batches[-1], counts, step) for micro in micro_batches]

    def _share_of(self, batch: Batch) -> list[DeviceBatch]:
        count, world = self.config.accumulate, self.world
        rows = len(batch.inputs) // (count * world.size)
        starts = [(index * world.size + world.rank) * rows for index in range(count)]
        room = _room_for_targets(self.config, batch.inputs[:rows].shape) if _has_fixed_shapes(world) else 0
        return [DeviceBatch.of(batch.rows(slice(at, at + rows)), world.device, room) for at in starts]

    def _for_details(self, batch: Batch) -> DeviceBatch:
        """The first micro-batch of one process, so that the record is the same on several."""
        rows = len(batch.inputs) // (self.config.accumulate * self.world.size)
        return DeviceBatch.of(batch.rows(slice(rows * min(self.world.size, _MOST_SHARES))), self.world.device)

    def _loss_on(self, batch: Batch) -> Tensor:
        """For a statistic that tries other weights. Dropout and half precision would hide the difference."""
        micro, in_fp32 = self._for_details(batch), torch.autocast(self.world.device.type, enabled=False)
        with self.weights.measuring(), in_fp32, Traceless(self.model)():
            return micro.losses(self.layout.logits(micro.tokens, micro.real, micro.picked).float()).mean()

    def _backward(
        self, micro: DeviceBatch, last: bool, counts: _Counts, step: int
    ) -> tuple[Tensor, Columns | None]:
        """Add to the gradient of the mean over all the step's targets.

        Returns the sums of loss and ln Z, and the stream's norms if they are wanted.
        """
        probe, steps = self.config.probe, self.config.steps
        probing, detailed = probe.layers_due(step, steps), probe.details_due(step, steps)
        watch = StreamWatch(self.layout.view, micro.real, detailed) if probing else None
        with self.weights.accumulating(last):
            with machine.autocast(self.config, self.world.device):
                logits = self.layout.logits(
                    micro.tokens, micro.real, micro.picked, watch, self.weights.forward
                )
            logits = logits.float()
            minimised = loss = micro.losses(logits).sum()
            log_z = micro.at_targets((logits if self.config.z_loss else logits.detach()).logsumexp(-1))
            if self.config.z_loss:
                minimised = loss + self.config.z_loss * log_z.square().sum()
            if isinstance(auxiliary := self.layout.auxiliary_loss(), Tensor):
                tokens = micro.tokens.numel() if micro.real is None else micro.real.sum()
                minimised = minimised + auxiliary * tokens * (counts.targets / counts.tokens)
            self.scaler.scale(minimised * (1 / counts.targets)).backward()
        streams = watch.measure(self.recorder.sink.notes, self.scaler.scale(self._one)) if watch else None
        return torch.stack([loss.detach(), log_z.detach().sum()]), streams


def _has_fixed_shapes(world: World) -> bool:
    """A CUDA graph needs them. On a CPU the spare positions would only cost time."""
    return world.device.type == "cuda"


def _room_for_targets(config: Config, shape: tuple[int, ...]) -> int:
    """A micro-batch has more only once in a billion, and then keeps its own number. Each row has at least one."""
    rows, length = shape
    expected = config.mask_rate * rows * length if config.masks else rows * length
    return min(rows * length, math.ceil(expected + 6 * math.sqrt(expected)) + rows)


def spread(config: Config, world: World) -> type[Replicated]:
    """How the model will lie on the ranks. Ask before a large one is built, since this may refuse."""
    if not world.shards(config):
        return Replicated
    # Importing FSDP2 takes a second.
    from normlab.trainer import sharded

    sharded.check(config)
    return sharded.Sharded
