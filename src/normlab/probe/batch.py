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
    counted: Tensor | None = None
    """Where `picked` was filled up to a fixed length: false at the positions that have no target."""

    def losses(self, logits: Tensor) -> Tensor:
        """The objective's loss for each target, from the logits at `picked`."""
        return self.at_targets(self.loss(logits, self.targets))

    def at_targets(self, values: Tensor) -> Tensor:
        return values if self.counted is None else values.where(self.counted, 0)

    @classmethod
    def of(cls, batch: Batch, device: torch.device, room: int = 0) -> "DeviceBatch":
        """With `room`, at least so many positions are picked."""

        def send(array: NDArray[Any]) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array))
            return (
                tensor.pin_memory().to(device, non_blocking=True)
                if device.type == "cuda"
                else tensor.to(device)
            )

        targets = batch.targets.ravel()
        counted = targets != IGNORE
        picked = np.flatnonzero(counted | (np.cumsum(~counted) <= room - counted.sum()) if room else counted)
        return cls(
            send(batch.inputs),
            None if batch.real is None else send(batch.real),
            send(picked),
            send(np.where(counted, targets, 0)[picked]),
            batch.loss,
            send(counted[picked]) if room else None,
        )
