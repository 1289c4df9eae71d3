"""The validation loss, and the probes that run beside it."""

from functools import reduce

import torch
from torch import Tensor

from normlab.data import Batches
from normlab.probe.batch import DeviceBatch
from normlab.probe.evaluation import Evaluation, ValidationProbes
from normlab.probe.hooked import HookedEvaluation
from normlab.probe.notes import lacking
from normlab.probe.recorder import Measured
from normlab.trainer.step import Stepper


class Evaluator:
    """Build it before a checkpoint is restored: the model update is measured from the initial weights."""

    def __init__(self, stepper: Stepper, batches: Batches) -> None:
        self._model, self._config, self._world = stepper.model, stepper.config, stepper.world
        self._recorder, self._measuring = stepper.recorder, stepper.weights.measuring
        self._guard, layout = stepper.recorder.sink.notes.guard, stepper.recorder.layout
        self._logits, self._set_progress = layout.logits, stepper.set_progress
        self._evaluating = stepper.optimizer.evaluating
        self._validation = [DeviceBatch.of(batch, self._world.device) for batch in batches.validation()]
        self._probes: ValidationProbes | None = None
        if self._config.probe.every:
            with self._guard(lacking("the probes on validation text")), self._measuring():
                kind = HookedEvaluation if layout.stages is None else Evaluation
                self._probes = kind(layout, self._config, self._validation)

    def record(self, step: int, last: bool) -> None:
        self._set_progress(step)
        self._model.eval()
        with self._evaluating(), self._measuring():
            measured = {"val_loss": self._loss()}
            if self._probes is not None:
                with self._guard(lacking("the model update and the logit lens")):
                    measured["model_update"], measured["lens_loss"] = self._probes.measure()
                if last and self._config.probe.drop_layers:
                    with self._guard(lacking("layer drop")):
                        measured["drop_loss_delta"], measured["drop_loss_error"] = self._probes.drop_layers()
        self._model.train()
        self._recorder.add(step, Measured(occasional=measured))
        self._recorder.sink.flush()

    def _loss(self) -> Tensor:
        world, batches = self._world, self._validation

        def summed_loss(index: int) -> Tensor:
            batch = batches[index % len(batches)]
            logits = self._logits(batch.tokens, batch.real, batch.picked)
            loss = batch.losses(logits.float()).sum()
            # Ranks that share the weights must make equally many passes, so some may make one that does not count.
            return loss if index < len(batches) else torch.zeros_like(loss)

        losses = map(summed_loss, range(world.rank, len(batches) + world.rank, world.size))
        return world.sum(reduce(torch.add, losses)) / sum(len(batch.targets) for batch in batches)
