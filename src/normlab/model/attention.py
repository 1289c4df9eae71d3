"""The attention branch: no residual add and no norm of the stream."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from normlab.model.attentions.base import Attention
from normlab.model.attentions.gate import Gate
from normlab.model.attentions.grouped import GroupedProjection
from normlab.model.attentions.qk_norm import QKNorm
from normlab.model.attentions.soft_cap import SoftCap
from normlab.model.attentions.value_residual import ValueResidual
from normlab.model.branch import Branch
from normlab.model.init import Linear
from normlab.model.placements.base import Placement
from normlab.model.positions import rotate
from normlab.model.precision import scaled
from normlab.model.site import Site, instantiate, load_class
from normlab.model.stream import Context, Kept

_OPTIONS = ("gate", "value_residual", "soft_cap", "kv_heads")


class AttentionBranch(Branch):
    def __init__(self, site: Site, placement: Placement) -> None:
        super().__init__()
        config, options = site.config, _options(site)
        self.width, self.heads, self.dropout = config.width, config.heads, config.dropout
        self.kv_heads: int = options.get("kv_heads") or config.heads
        self.qkv = (
            Linear(config.width, 3 * config.width, config.bias)
            if self.kv_heads == self.heads
            else GroupedProjection(site, self.kv_heads)
        )
        self.qk_norm = (
            QKNorm(site, placement.qk_norm_per_head, self.kv_heads) if options.get("qk_norm") else None
        )
        self.qkv_norm = placement.qkv_norm(site)
        self.qk_scale = placement.query_key_scale(site)
        self.logit_scale = site.parametrization.attention_scale
        chosen = instantiate(config.attention, Attention, site, without=tuple(options))
        self.attend = SoftCap(site, chosen, options["soft_cap"]) if options.get("soft_cap") else chosen
        self.value_residual = ValueResidual(site) if options.get("value_residual") else None
        self.gate = Gate(site) if options.get("gate") else None
        self.inner_norm = placement.inner_norm(site, config.width)
        self.out = Linear(config.width, config.width, config.bias)
        self.outer_norm = placement.outer_norm(site)

        parts = [part for part in (chosen, self.value_residual, self.gate) if part is not None]
        self.on_inputs = tuple(part for part in parts if part.overrides("inputs"))
        self.on_output = tuple(part for part in parts if part.overrides("output"))

    def update(self, x: Tensor, context: Context) -> tuple[Tensor, Context]:
        output, carried, kept = self(x, context.rotation, context.allowed, context.carried, context.kept)
        return self.finish(output), context._replace(carried=carried, kept=kept)

    def forward(
        self, x: Tensor, rotation: Tensor | None, allowed: Tensor | None, carried: Tensor | None, kept: Kept
    ) -> tuple[Tensor, Tensor | None, Kept]:
        qkv, kept = self.inputs(x, kept)
        mixed, carried = self.mix(qkv, rotation, allowed, carried)
        return self.output(mixed, x), carried, kept

    def mix(
        self, qkv: Tensor, rotation: Tensor | None, allowed: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' output, [B, T, heads, d_h]."""
        q, k, v = (qkv if rotation is None else rotate(qkv, rotation)).unbind(2)
        if self.qk_scale is not None:
            q, k = self.qk_scale(q, k)
        q = scaled(q, self.logit_scale)
        mixed, carried = self.attend(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), allowed, carried
        )
        return mixed.transpose(1, 2), carried

    def inputs(self, x: Tensor, kept: Kept) -> tuple[Tensor, Kept]:
        """Queries, keys and values before the rotation, [B, T, 3, heads, d_h]."""
        sharing = self.heads // self.kv_heads
        if not (sharing > 1 or self.qk_norm or self.qkv_norm or self.on_inputs):
            return self.qkv(x).unflatten(-1, (3, self.heads, -1)), kept
        q, k, v = self.qkv(x) if sharing > 1 else self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)
        if self.qk_norm is not None:
            q, k = self.qk_norm(q, k)
        if self.qkv_norm is not None:
            q, k, v = self.qkv_norm(q, k, v)
        if sharing > 1:
            k, v = k.repeat_interleave(sharing, 2), v.repeat_interleave(sharing, 2)
        passed_up = []
        for index, part in enumerate(self.on_inputs):
            q, k, v, own = part.inputs(q, k, v, x, None if kept is None else kept[index])
            passed_up.append(own)
        return torch.stack([q, k, v], 2), tuple(passed_up) or None

    def output(self, mixed: Tensor, x: Tensor) -> Tensor:
        """The update, from the heads' output [B, T, heads, d_h]."""
        for part in self.on_output:
            mixed = part.output(mixed, x)
        mixed = mixed.flatten(2)
        update: Tensor = self.out(mixed if self.inner_norm is None else self.inner_norm(mixed))
        return update

    @property
    def projections(self) -> list[Linear]:
        """The layers that make queries, keys and values: one for all three, or one for each."""
        return [module for module in self.qkv.modules() if isinstance(module, Linear)]

    def linears(self) -> Iterator[tuple[nn.Linear, tuple[str, ...]]]:
        roles, projections = ("query", "key", "value"), self.projections
        held = [roles] if len(projections) == 1 else [(role,) for role in roles]
        yield from zip(projections, held, strict=True)
        yield self.out, ("out",)

    def shrink_logits(self, factors: Tensor) -> None:
        """Multiply each head's logits through its weights. Keys that several heads share stay as they are."""
        for tensor in self.projections[0].parameters():
            if self.kv_heads == self.heads:
                tensor.view(3, self.heads, -1)[:2].mul_(factors.sqrt()[:, None])
            else:
                tensor.view(self.heads, -1).mul_(factors[:, None])


def _options(site: Site) -> dict[str, Any]:
    """The keys of the attention's YAML that the branch applies. One that the class's constructor names is its own."""
    method = site.config.attention
    own = inspect.signature(load_class(method, Attention).__init__).parameters
    names = ["qk_norm", *(name for name in _OPTIONS if name not in own)]
    return {name: method.params[name] for name in names if name in method.params}
