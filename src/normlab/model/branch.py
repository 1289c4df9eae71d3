"""What the attention and the FFN have in common: each computes an update, and never touches the stream."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.component import Component
from normlab.model.stream import Context


class Branch(Component):
    outer_norm: nn.Module | None
    dropout: float

    def update(self, x: Tensor, context: Context) -> tuple[Tensor, Context]:
        """What the connection writes to the stream, and the context for the next branch."""
        raise NotImplementedError

    def finish(self, output: Tensor) -> Tensor:
        """From the output of `forward` to the update. It lies outside, so that no subclass can forget it."""
        if self.outer_norm is not None:
            output = self.outer_norm(output)
        return F.dropout(output, self.dropout, self.training) if self.dropout else output

    def linears(self) -> Iterator[tuple[nn.Linear, tuple[str, ...]]]:
        """Each layer, with the roles of the equal matrices that its weight holds, one above the other."""
        raise NotImplementedError

    def matrices(self) -> Iterator[tuple[str, Tensor]]:
        """(role, matrix) pairs, sharing their memory but outside autograd."""
        for linear, roles in self.linears():
            yield from zip(roles, linear.weight.detach().chunk(len(roles)), strict=True)
