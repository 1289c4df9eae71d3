"""A block with plain Pre-LN or Post-LN connections as one call, whatever its placement's name."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from normlab.kernels.attention import FusedAttention
from normlab.kernels.ffn import FusedFeedForward
from normlab.kernels.library import Call
from normlab.kernels.norms import FusedLayerNorm, FusedRMSNorm
from normlab.model.block import Block
from normlab.model.placements.post import PostConnection
from normlab.model.placements.pre import PreConnection
from normlab.model.shortcuts.base import Shortcut
from normlab.model.stream import Context, Stream


class Inside(NamedTuple):
    """What hooks would see of a block's forward pass."""

    leaving: Tensor
    logits: Tensor
    """[B, heads, T, T], and -inf where a key is hidden."""
    squares: Tensor
    """[3, sub-layers]: the sums of the squares of the norm's input, the skip and the branch."""


class FusedBlock(Block):
    attn: FusedAttention
    kernel: Call

    def fits(self, stream: Stream, context: Context) -> bool:
        return isinstance(stream, Tensor) and self.attn.fits(stream, context.rotation, context.allowed)

    def forward(self, stream: Stream, context: Context) -> tuple[Stream, Context]:
        if not self.fits(stream, context):
            return super().forward(stream, context)
        return replace(self.kernel, rotation=context.rotation, allowed=context.allowed)(stream), context

    def inside(self, stream: Tensor, rotation: Tensor | None) -> Inside:
        """For a stream that `fits`, without padding."""
        rows, length, _ = stream.shape
        logits = torch.empty(rows, self.attn.heads, length, length)
        squares = torch.empty(3, 2, dtype=torch.float64)
        call = replace(self.kernel, rotation=rotation, logits=logits, inner_squares=squares)
        return Inside(call(stream), logits, squares)


def fuse(block: Block) -> None:
    """Call it once the block's norms and branches are swapped."""
    attention, ffn = block.attn, block.ffn
    links: tuple[Any, Any] = block.attn_link, block.ffn_link
    if not (
        isinstance(attention, FusedAttention)
        and isinstance(ffn, FusedFeedForward)
        and attention.is_whole
        and attention.outer_norm is ffn.outer_norm is None
        and all(map(_is_plain, links))
        and links[0].norm is not links[1].norm
        and all(parameter.requires_grad for parameter in block.parameters())
    ):
        return
    norms = [link.norm.kernel() for link in links]
    first, second = (
        norm.settings | {"post": type(link) is PostConnection, "skip_scale": getattr(link, "alpha", 1.0)}
        for norm, link in zip(norms, links, strict=True)
    )
    if first != second:
        return
    branches = attention.kernel(None, None), ffn.kernel()
    block.__class__ = FusedBlock
    vars(block)["kernel"] = Call(
        "block",
        first | branches[0].settings | branches[1].settings | {"branch_scale": block.branch_scale},
        [p for call in (norms[0], branches[0], norms[1], branches[1]) for p in call.parameters],
        kept_width=(1 + first["post"]) * first["width"] + branches[1].kept_width,
        into_grads=True,
    )


def _is_plain(link: Any) -> bool:
    """By exact type, since a subclass may change the formula."""
    return (
        type(link) in (PreConnection, PostConnection)
        and type(link.norm) in (FusedLayerNorm, FusedRMSNorm)
        and type(link.shortcut) is Shortcut
        and isinstance(getattr(link, "alpha", 1.0), float | int)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in link.modules())
    )
