"""What every norm is: a module built as `Norm(width, **parameters)` that maps [..., width] to the same shape."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass
class CurrentBatch:
    """Shared by a model's norms, so that no placement can forget to pass the padding on."""

    real: Tensor | None = None
    """[B, T], false at padding; None when nothing is padded."""
    sum_over_ranks: Callable[[Tensor], Tensor] | None = None
    """A differentiable sum, set while one batch is spread over several processes."""


class Norm(nn.Module):
    """Its parameters get no weight decay and count as the layer's norm parameters, whatever their names."""

    batch: CurrentBatch = CurrentBatch()

    def set_progress(self, steps_done: int, steps: int) -> None:
        """Called before each optimiser step and after the last. Keep what changes in a buffer."""

    def embedding_gain(self, width: int) -> float | None:
        """The first value of a learnable factor on the embeddings, for a norm that asks for one."""
        return None
