"""Refuse a model in which something that was asked for has no effect. Its runs would bear a false name."""

from collections.abc import Container

import torch
from torch import Tensor

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.config.rules import UNUSED_OPTION
from normlab.errors import ConfigError, Refused
from normlab.model.ffn import FeedForward
from normlab.model.stream import Context
from normlab.model.stream_norms import frozen


def refuse_unused_groups(config: Config, used: Container[str]) -> None:
    for group, unused in UNUSED_OPTION.items():
        if group not in used and (chosen := getattr(config, group).name) != unused:
            raise Refused(
                f"{group}={chosen} has no effect: placement={config.placement.name} never calls "
                f"site.{group}(). Call it, or add `ignores: [{group}]` under `about` in its YAML."
            )


def refuse_unused_in_ffn(config: Config, ffn: FeedForward) -> None:
    """Runs a user's own FFN once, to see what it uses. That needs real weights, and autograd."""
    if ffn.down.weight.is_meta or torch.is_inference_mode_enabled():
        return
    label, activation, activated = f"ffn={config.ffn.name}", ffn.activation, []

    def noting(hidden: Tensor) -> Tensor:
        activated.append(True)
        return activation(hidden)

    ways = {"up": "expand", "down": "contract", "scale": "expand", "inner_norm": "contract"}
    given = {name: part for name in ways if (part := getattr(ffn, name)) is not None}
    parts = [(name, p) for name, part in given.items() for p in part.parameters() if p.requires_grad]
    x = ffn.down.weight.new_ones(2, 2, config.width)
    with frozen(ffn):
        ffn.activation, weights = noting, [p.requires_grad_() for _, p in parts]
        update, _ = ffn.update(x.requires_grad_(), Context())
        ffn.activation = activation
        if update.shape != x.shape:
            raise ConfigError(f"{label} turns an input of {tuple(x.shape)} into {tuple(update.shape)}.")
        gradients = torch.autograd.grad(update.sum(), [x, *weights], allow_unused=True)[1:]
    for (name, _), gradient in zip(parts, gradients, strict=True):
        if gradient is None:
            owner = "its base" if name in ("up", "down") else f"placement={config.placement.name}"
            raise Refused(
                f"{label} never uses self.{name}, which {owner} gives it. Call self.{ways[name]}() in forward."
            )
    if not activated and "activation" in map(key_of, config.overrides):
        raise Refused(
            f"activation={config.activation} has no effect: {label} never calls self.activation. "
            "Add `inert: {activation: has its own}` under `about` in its YAML."
        )
