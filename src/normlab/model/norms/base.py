"""What every norm is: built as `Norm(width, **parameters)`, it maps [..., width] to the same shape."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from normlab.model.component import Component


def widened(x: Tensor) -> Tensor:
    """In at least float32: squares overflow in fp16, and sums lose their small terms in bf16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit(x: Tensor, eps: float = 1e-12) -> Tensor:
    """Vectors of length 1, in at least float32. Zero stays zero."""
    return nn.functional.normalize(widened(x), dim=-1, eps=eps)


@dataclass
class CurrentBatch:
    """Shared by a model's norms, so that no placement can forget to pass the padding on."""

    real: Tensor | None = None
    """[B, T], false at padding; None when nothing is padded."""
    sum_over_ranks: Callable[[Tensor], Tensor] | None = None
    """A differentiable sum, set while one batch is spread over several processes."""


class Norm(Component):
    """Its parameters get no weight decay and count as the layer's norm parameters, whatever their names."""

    batch: CurrentBatch = CurrentBatch()

    def embedding_gain(self, width: int) -> float | None:
        """The first value of a learnable factor on the embeddings, for a norm that asks for one."""
        return None
