"""What the probes' hooks would see of a plain Pre-LN or Post-LN block, from one program."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from normlab.kernels.fused import Fused
from normlab.model.attentions.standard import Standard
from normlab.model.block import Block
from normlab.model.ffn import FeedForward
from normlab.model.norms.layernorm import LayerNorm
from normlab.model.norms.rmsnorm import RMSNorm
from normlab.model.placements.post import PostConnection
from normlab.model.placements.pre import PreConnection
from normlab.model.precision import scaled
from normlab.model.shortcuts.base import Shortcut
from normlab.model.stream import Context, Stream


class Inside(NamedTuple):
    leaving: Tensor
    logits: Tensor
    """[B, heads, T, T], and -inf where a key is hidden."""
    norms: Tensor
    """[3, sub-layers]: the L2 norms of the norm's input, the skip and the branch."""


def can_look_inside(block: nn.Module, stream: Stream, context: Context) -> bool:
    """The batch must have no padding."""
    fused = vars(block).get("forward")
    if not (
        isinstance(fused, Fused)
        and isinstance(block, Block)
        and _is_plain(block)
        and isinstance(stream, Tensor)
        and stream.ndim == 3
    ):
        return False
    return fused.routine((stream, context), _in_the_open) is not None


def look_inside(block: Any, stream: Tensor, context: Context) -> Inside:
    routine, given = vars(block)["forward"].routine((stream, context), _in_the_open)
    rows, length, _ = stream.shape
    logits = stream.new_empty(rows, block.attn.heads, length, length)
    leaving, *seen = routine(given, logits=logits)
    return Inside(leaving, logits, torch.stack(torch._foreach_norm(seen, 2, torch.float64)).view(-1, 3).T)


def _in_the_open(block: Block, stream: Tensor, context: Context) -> tuple[Tensor, ...]:
    seen: list[Tensor] = []
    for link, branch in block.sublayers:
        x, memo = link.read(stream)
        update = scaled(branch.update(x, context)[0], block.branch_scale)
        skip = scaled(stream, link.alpha) if isinstance(link, PostConnection) else stream
        seen += skip + update if isinstance(link, PostConnection) else stream, skip, update
        stream = link.write(stream, update, memo)
    return stream, *seen


def _is_plain(block: Block) -> bool:
    """One norm a sub-layer, and nothing that records. By exact type, since a subclass may change the formula."""
    attention = block.attn
    sublayers: list[tuple[Any, Any]] = list(block.sublayers)
    return (
        type(attention.attend) is Standard
        and type(block.ffn) is FeedForward
        and not (attention.on_inputs or attention.on_output or attention.qkv_norm or attention.qk_scale)
        and block.ffn.scale is None
        and all(
            type(link) in (PreConnection, PostConnection)
            and type(link.norm) in (LayerNorm, RMSNorm)
            and type(link.shortcut) is Shortcut
            and branch.inner_norm is branch.outer_norm is None
            for link, branch in sublayers
        )
    )
