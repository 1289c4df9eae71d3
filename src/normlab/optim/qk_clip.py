"""QK-clip: after a step, scale down the queries and keys of each head whose logits passed a limit.

Kimi K2, arXiv:2507.20534.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from normlab.errors import Refused
from normlab.model.attention import AttentionBranch
from normlab.model.attentions.base import Attention
from normlab.model.layout import Layout
from normlab.model.norms.base import widened

# Inside it a block's weights are whole, even where the ranks share them.
Changing = Callable[[nn.Module], AbstractContextManager[Any]]


class QKClip:
    """Build it before the blocks are compiled: a hook added later would never run."""

    def __init__(self, layout: Layout, limit: float) -> None:
        self._attentions = [part for part in layout.model.modules() if isinstance(part, AttentionBranch)]
        if layout.stages is None or len(self._attentions) != len(layout.blocks):
            raise Refused("qk_clip sees the logits of normlab's own attention only.")
        self._limit, self._batch = limit, layout.stages.batch
        self._blocks = [block.module for block in layout.blocks]
        for attention in self._attentions:
            if attention.attend.overrides("forward"):
                raise Refused("qk_clip cannot see the logits of an attention that overrides forward().")
            # A buffer, so that a compiled block can update it and a probe's pass puts it back.
            largest = attention.out.weight.new_full((attention.heads,), -math.inf)
            attention.attend.register_buffer("largest_logit", largest, persistent=False)
            attention.attend.register_forward_pre_hook(self._observe)

    def _observe(self, attend: nn.Module, inputs: tuple[Any, ...]) -> None:
        """The fused kernel hides its logits, so they are computed once more."""
        assert isinstance(attend, Attention)
        q, k, _, allowed, carried = inputs
        if attend.training:
            with torch.no_grad(), torch.autocast(q.device.type, enabled=False):
                logits = attend.masked(attend.logits(widened(q), widened(k), carried)[0], allowed).amax(-1)
                if self._batch.real is not None:
                    logits = logits.masked_fill(~self._batch.real[:, None], -math.inf)
                largest: Any = attend.largest_logit
                largest.copy_(torch.maximum(largest, logits.amax((0, 2))))

    def take_largest(self) -> Tensor:
        """[layers, heads]: each head's largest logit since the last call."""
        buffers = [attention.attend.get_buffer("largest_logit") for attention in self._attentions]
        largest = torch.stack(buffers)
        torch._foreach_copy_(buffers, list(torch.full_like(largest, -math.inf)))
        return largest

    @torch.no_grad()
    def clip(
        self, largest: Tensor, skip: Tensor | None, changing: Changing = nullcontext
    ) -> dict[str, Tensor]:
        """Call it after the optimiser's step. Returns the columns to record."""
        over = largest.isfinite() & (largest > self._limit)
        if skip is not None:
            over &= ~skip
        factors = torch.where(over, self._limit / largest, 1.0)
        # On a CPU it costs nothing to ask which layers need it.
        for layer in over.any(1).nonzero().flatten().tolist() if over.is_cpu else range(len(over)):
            with changing(self._blocks[layer]):
                self._attentions[layer].shrink_logits(factors[layer])
        return {"qk_clipped_heads": over.sum().float(), "qk_clip_logit": largest.amax(1)}
