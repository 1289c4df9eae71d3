"""A batch on the device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from normlab.data import IGNORE, Batch
from normlab.data.objective import Loss, cross_entropy


@dataclass(frozen=True)
class DeviceBatch:
    tokens: Tensor
    real: Tensor | None
    picked: Tensor
    """The flat positions that have a target. Found on the host, so that the device need not be asked."""
    targets: Tensor
    loss: Loss = cross_entropy

    def losses(self, logits: Tensor) -> Tensor:
        """The objective's loss for each target, from the logits at `picked`."""
        losses: Tensor = self.loss(logits, self.targets)
        return losses

    @classmethod
    def of(cls, batch: Batch, device: torch.device) -> "DeviceBatch":
        def send(array: NDArray[Any]) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array))
            return (
                tensor.pin_memory().to(device, non_blocking=True)
                if device.type == "cuda"
                else tensor.to(device)
            )

        targets = batch.targets.ravel()
        picked = np.flatnonzero(targets != IGNORE)
        real = None if batch.real is None else send(batch.real)
        return cls(send(batch.inputs), real, send(picked), send(targets[picked]), batch.loss)
