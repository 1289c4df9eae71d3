"""Two branches and their connections. A block never knows its layer, so one compiled graph serves all."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from normlab.model.attention import AttentionBranch, Kept
from normlab.model.ffn import FeedForward
from normlab.model.placements.base import Placement
from normlab.model.precision import cast, scaled
from normlab.model.site import Site
from normlab.model.stream import Stream, current


class Block(nn.Module):
    def __init__(self, attention: Site, ffn: Site, placement: Placement) -> None:
        super().__init__()
        self.attn_link, self.ffn_link = placement.connections(attention, ffn)
        self.attn = AttentionBranch(attention, placement)
        self.ffn = FeedForward(ffn, placement)
        self.branch_scale = 1.0

    def forward(
        self,
        stream: Stream,
        rotation: Tensor | None,
        allowed: Tensor | None,
        carried: Tensor | None,
        kept: Kept,
    ) -> tuple[Stream, Tensor | None, Kept]:
        # The stream stays in fp32 under autocast: in bf16, 300 + 1 is 300.
        dtype = current(stream).dtype
        x, memo = self.attn_link.read(stream)
        update, carried, kept = self.attn(x, rotation, allowed, carried, kept)
        stream = self.attn_link.write(stream, scaled(cast(update, dtype), self.branch_scale), memo)
        x, memo = self.ffn_link.read(stream)
        update = scaled(cast(self.ffn(x), dtype), self.branch_scale)
        return self.ffn_link.write(stream, update, memo), carried, kept

    def without_branches(self, stream: Stream) -> Stream:
        """What the connections make of the stream when both branches give zero."""
        dtype = current(stream).dtype
        for link in (self.attn_link, self.ffn_link):
            x, memo = link.read(stream)
            stream = link.write(stream, torch.zeros_like(x, dtype=dtype), memo)
        return stream

    def matrices(self, gradients: bool = False) -> Iterator[tuple[str, Tensor]]:
        """(role, matrix) pairs, or their gradients. SwiGLU has two of the role ffn_in."""
        yield from self.attn.matrices(gradients)
        yield from self.ffn.matrices(gradients)
