"""The attention branch, or only its heads where a method changes what goes in or comes out."""

import math
from functools import cached_property
from typing import Any

from torch import Tensor

from normlab.kernels.library import Call
from normlab.kernels.sizes import TILE, can_multiply, fits
from normlab.model.attention import AttentionBranch
from normlab.model.attentions.qk_norm import EPS
from normlab.model.stream import Kept


class FusedAttention(AttentionBranch):
    @staticmethod
    def suits(branch: AttentionBranch) -> bool:
        standard = branch.attend.fused and not branch.attend.overrides("forward")
        return (
            standard and not (branch.dropout or branch.qk_scale) and branch.width // branch.heads % TILE == 0
        )

    @cached_property
    def _takes_qkv(self) -> bool:
        changed = self.kv_heads != self.heads or self.qkv_norm or self.on_inputs
        return not changed and (self.qk_norm is None or self.qk_norm.per_head)

    @cached_property
    def is_whole(self) -> bool:
        return self._takes_qkv and not (self.on_output or self.inner_norm) and can_multiply(self.width)

    def fits(self, x: Tensor, rotation: Tensor | None, allowed: Tensor | None) -> bool:
        # A hook asks for the queries and keys, which never leave the kernel.
        return fits(x, self.width, rotation, allowed) and not self.attend._forward_pre_hooks

    def kernel(self, rotation: Tensor | None, allowed: Tensor | None) -> Call:
        """The whole branch if it `is_whole`. Otherwise only the heads, from queries, keys and values."""
        norm, qkv, out = self.qk_norm if self._takes_qkv else None, self.qkv, self.out
        parameters: list[Any] = [qkv.weight, qkv.bias, out.weight, out.bias] if self.is_whole else [None] * 4
        parameters += [None, None] if norm is None else [norm.query.weight, norm.key.weight]
        settings = {"width": self.width, "heads": self.heads, "causal": self.attend.causal, "qk_eps": EPS}
        settings["logit_scale"] = self.logit_scale / math.sqrt(self.width // self.heads)
        return Call("attention", settings, parameters, rotation=rotation, allowed=allowed)

    def forward(
        self, x: Tensor, rotation: Tensor | None, allowed: Tensor | None, carried: Tensor | None, kept: Kept
    ) -> tuple[Tensor, Tensor | None, Kept]:
        if not self.fits(x, rotation, allowed):
            return super().forward(x, rotation, allowed, carried, kept)
        if self.is_whole:
            return self.kernel(rotation, allowed)(x), carried, kept
        qkv, kept = (self.qkv(x), kept) if self._takes_qkv else self.inputs(x, kept)
        mixed = self.kernel(rotation, allowed)(qkv.flatten(2))
        return self.output(mixed.unflatten(2, (self.heads, -1)), x), carried, kept
