"""Record a user's own model and loop into an ordinary run folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import torch
from torch import Tensor, nn

from normlab.errors import ConfigError, RunError
from normlab.external.recording import ProbedLoop
from normlab.external.step_order import StepOrder
from normlab.model.foreign.blocks import BlockChoice
from normlab.probe.statistic import Statistic


class Probe:
    """Measures every block of any PyTorch model at each step, and judges the run at the end.

        with normlab.Probe(model, optimizer=optimizer) as probe:
            for batch in batches:
                loss = ...
                loss.backward()
                probe.step(loss)
                optimizer.step()
                optimizer.zero_grad()

    `blocks` is a list of modules, its dotted name or their class, where the guess is wrong. `optimizer`, one
    or a list, adds the rate and the columns on Adam's eps. `scaler` takes a GradScaler's factor out of the
    gradients. `floor_loss` is the loss to beat, by default the labels' entropy if the model returns its own
    cross-entropy. `logger` is "tensorboard", "wandb" or "all". `statistics` adds columns of your own. With `stop`,
    a ruinous step saves its batch and the weights, and raises a NormlabError before it is applied.
    """

    path: Path | None
    """The run's folder; None on every rank but the first."""

    def __init__(
        self,
        model: nn.Module,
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
        self._recording = ProbedLoop(
            model,
            out,
            blocks=blocks,
            optimizer=optimizer,
            scaler=scaler,
            floor_loss=floor_loss,
            name=name,
            logger=logger,
            statistics=statistics,
            stop=stop,
        )
        self.path, self._closed = self._recording.path, False
        self._order = StepOrder(self._recording) if self._recording.is_active else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._closed = True
        try:
            if self._order:
                self._order.handle.remove()
                self._order.check_count()
        finally:
            self._recording.end(error)

    def close(self) -> None:
        """Remove the hooks and write the verdict. Leaving the `with` block does this."""
        self.__exit__(None, None, None)

    def step(self, loss: Tensor | float) -> None:
        """Call once for each optimiser step: after the last backward, before clipping, with the unscaled loss."""
        self._check_open()
        recording = self._recording
        if self._order is None or not recording.is_active:
            return
        loss = torch.as_tensor(loss)
        if loss.numel() != 1:
            raise ConfigError(f"probe.step needs one loss, not a tensor of shape {tuple(loss.shape)}.")
        has_gradients = recording.has_captured or any(
            p.grad is not None for p in recording.model.parameters()
        )
        if not has_gradients and not recording.steps:
            raise ConfigError(
                "No parameter has a gradient. Call probe.step(loss) after backward() and before zero_grad()."
            )
        if not has_gradients:
            recording.notes.add("Steps at which no parameter had a gradient have no row.", warn=True)
            recording.skip()
        elif self._order.admit():
            recording.commit(loss)

    def log(self, /, **values: Tensor | float) -> None:
        """Add your own numbers to the latest step. `val_loss` is the one that the run is judged and compared by."""
        self._check_open()
        self._recording.log(values)

    def _check_open(self) -> None:
        if self._closed:
            raise RunError("This probe is closed. Make a new one to record another run.")
