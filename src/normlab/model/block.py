"""A list of (connection, branch). A block never knows its layer, so one compiled graph serves all."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from normlab.model.attention import AttentionBranch
from normlab.model.branch import Branch
from normlab.model.ffn import build_ffn
from normlab.model.placements.base import Connection, Placement
from normlab.model.precision import cast, scaled
from normlab.model.site import Site
from normlab.model.stream import Context, Stream, current


class Block(nn.Module):
    def __init__(self, sites: Sequence[Site], placement: Placement) -> None:
        super().__init__()
        attention, ffn = sites
        # Checkpoints know the parameters by these four names, and in this order.
        self.attn_link, self.ffn_link = placement.connections(attention, ffn)
        self.attn, self.ffn = AttentionBranch(attention, placement), build_ffn(ffn, placement)
        self.branch_scale = 1.0

    @property
    def sublayers(self) -> list[tuple[Connection, Branch]]:
        return [(self.attn_link, self.attn), (self.ffn_link, self.ffn)]

    def forward(self, stream: Stream, context: Context) -> tuple[Stream, Context]:
        for connection, branch in self.sublayers:
            stream, context = self.sublayer(connection, branch, stream, context)
        return stream, context

    def sublayer(
        self, connection: Connection, branch: Branch, stream: Stream, context: Context
    ) -> tuple[Stream, Context]:
        x, memo = connection.read(stream)
        update, context = branch.update(x, context)
        # The stream stays in fp32 under autocast: in bf16, 300 + 1 is 300.
        update = scaled(cast(update, current(stream).dtype), self.branch_scale)
        return connection.write(stream, update, memo), context

    def without_branches(self, stream: Stream) -> Stream:
        """What the connections make of the stream when every branch gives zero."""
        for connection, _ in self.sublayers:
            x, memo = connection.read(stream)
            stream = connection.write(stream, torch.zeros_like(x, dtype=current(stream).dtype), memo)
        return stream

    def matrices(self) -> Iterator[tuple[str, Tensor]]:
        """(role, matrix) pairs. SwiGLU has two of the role ffn_in."""
        for _, branch in self.sublayers:
            yield from branch.matrices()
