"""What norms, connections, shortcuts, attentions, FFNs and placements have in common."""

from typing import ClassVar

from torch import Tensor, nn


class Component(nn.Module):
    no_decay: ClassVar[tuple[str, ...]] = ()
    """Names of this module's matrices or sub-modules that weight decay must leave alone. Vectors never decay."""

    def set_progress(self, steps_done: int, steps: int) -> None:
        """Called before each optimiser step and each evaluation. Keep what changes in a buffer."""

    def after_step(self) -> None:
        """Called without gradients after each optimiser step, on every rank. Change only buffers."""

    def record(self, name: str, value: Tensor | float) -> None:
        """Call it during a block's forward pass to give `run.layers` the column `name`.

        The column holds the mean of a number, a vector, or a tensor [B, T, ...] over its real tokens. It does
        nothing in training: the probes replace it for a pass of their own.
        """
