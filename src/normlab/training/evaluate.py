"""The validation loss, and the probes that run beside it."""

import torch
import torch.nn.functional as F

from normlab.data import Batches
from normlab.probe.batch import DeviceBatch
from normlab.runs import RunWriter
from normlab.training import machine
from normlab.training.step import Stepper


class Evaluator:
    """Build it before a checkpoint is restored: the model update is measured from the initial weights."""

    def __init__(self, stepper: Stepper, batches: Batches, writer: RunWriter | None) -> None:
        self._model, self._config, self._world = stepper.model, stepper.config, stepper.world
        self._writer = writer
        self._validation = [DeviceBatch.of(batch, self._world.device) for batch in batches.validation()]

    def record(self, step: int, last: bool) -> None:
        self._model.set_progress(step)
        self._model.eval()
        with machine.measuring(self._config, self._world.device):
            loss = self._loss()
            if self._writer is not None:
                self._writer.append("validation", ["val_loss"], [step], [[loss]])
        self._model.train()

    def _loss(self) -> float:
        world = self._world
        total = torch.zeros((), device=world.device)
        for batch in self._validation[world.rank :: world.size]:
            logits = self._model(batch.tokens, batch.real, batch.picked)
            total += F.cross_entropy(logits.float(), batch.targets, reduction="sum")
        return float(world.sum(total)) / sum(len(batch.targets) for batch in self._validation)
