"""What the callbacks share: Probe's arguments, and one recording for each call of the framework's loop."""

import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from normlab.external.output import Resume, checked_logger
from normlab.external.recording import ProbedLoop, checked_floor
from normlab.model.foreign.blocks import BlockChoice
from normlab.probe.measuring import checked_statistics
from normlab.probe.statistic import Statistic

_UNCLOSED: weakref.WeakSet[ProbedLoop] = weakref.WeakSet()


class RecordingCallback:
    path: Path | None
    """The folder of the latest run; None before training, and on every rank but the first."""

    def __init__(
        self,
        out: str | os.PathLike[str] = "results/runs",
        *,
        blocks: BlockChoice = None,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer] | None = None,
        scaler: torch.amp.GradScaler | None = None,
        floor_loss: float | None = None,
        name: str | None = None,
        logger: str | None = None,
        statistics: Statistic | Sequence[Statistic] = (),
        stop: bool = False,
    ) -> None:
        if isinstance(blocks, Iterable) and not isinstance(blocks, str | nn.Module):
            blocks = list(blocks)
        self._out, self.path = out, None
        self._options: dict[str, Any] = {
            "blocks": blocks,
            "optimizer": optimizer,
            "scaler": scaler,
            "floor_loss": checked_floor(floor_loss),
            "name": name,
            "logger": checked_logger(logger),
            "statistics": checked_statistics(statistics),
            "stop": stop,
        }
        self._recording: ProbedLoop | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a framework makes for another process, does not take the open record along."""
        return vars(self) | {"_recording": None}

    def _start(self, model: nn.Module, resume: Resume | None, **found: Any) -> ProbedLoop:
        """`found` holds what the framework says; the user's own arguments come first."""
        # A loop that ended in an exception, as in a notebook, may have left its hooks and its lock.
        for old in list(_UNCLOSED):
            is_resumed = resume and old.path and str(old.path.absolute()) == resume.folder
            if old is self._recording or old.model is model or is_resumed:
                old.close("interrupted")
        options = found | {key: value for key, value in self._options.items() if value is not None}
        self._recording = recording = ProbedLoop(model, self._out, all_ranks=True, resume=resume, **options)
        self.path = recording.path
        _UNCLOSED.add(recording)
        return recording

    def _end(self, error: BaseException | None = None) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.end(error)

    def _folder(self) -> str | None:
        """For the framework's checkpoint."""
        return str(self.path.absolute()) if self.path else None
