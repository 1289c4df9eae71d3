"""Two branches and their connections. A block never knows its layer, so one compiled graph serves all."""

from collections.abc import Iterator

from torch import Tensor, nn

from normlab.model.attention import Attention
from normlab.model.ffn import FeedForward
from normlab.model.placements.base import Placement
from normlab.model.precision import cast, scaled
from normlab.model.site import Site


class Block(nn.Module):
    def __init__(self, attention: Site, ffn: Site, placement: Placement) -> None:
        super().__init__()
        self.attn_link, self.ffn_link = placement.connections(attention, ffn)
        self.attn = Attention(attention, placement)
        self.ffn = FeedForward(ffn, placement)
        self.branch_scale = 1.0

    def forward(
        self, stream: Tensor, rotation: Tensor | None, allowed: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        # The stream stays in fp32 under autocast: in bf16, 300 + 1 is 300.
        x, memo = self.attn_link.read(stream)
        update, carried = self.attn(x, rotation, allowed, carried)
        stream = self.attn_link.write(stream, scaled(cast(update, stream.dtype), self.branch_scale), memo)
        x, memo = self.ffn_link.read(stream)
        update = scaled(cast(self.ffn(x), stream.dtype), self.branch_scale)
        return self.ffn_link.write(stream, update, memo), carried

    def matrices(self, gradients: bool = False) -> Iterator[tuple[str, Tensor]]:
        """(role, matrix) pairs, or their gradients. SwiGLU has two of the role ffn_in."""
        yield from self.attn.matrices(gradients)
        yield from self.ffn.matrices(gradients)
