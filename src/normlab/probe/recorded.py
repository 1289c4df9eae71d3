"""The numbers that a method records of itself with `self.record(name, value)`."""

import math

import torch
from torch import Tensor, nn

from normlab.errors import ConfigError
from normlab.model.component import Component
from normlab.probe.measuring import NAME_RULE, is_free


def recorders(block: nn.Module) -> list[nn.Module]:
    return [module for module in block.modules() if getattr(type(module), "record", None) is Component.record]


class MethodColumns:
    def __init__(self, tokens: Tensor, real: Tensor | None) -> None:
        self._tokens, self._real = tokens, real
        self._found: dict[str, dict[int, list[Tensor]]] = {}
        self.paused = False

    def add(self, layer: int, name: str, value: Tensor | float) -> None:
        if not is_free(name):
            raise ConfigError(f"record({name!r}, ...): {NAME_RULE}.")
        if self.paused:
            return
        value = torch.as_tensor(value, dtype=torch.float32, device=self._tokens.device)
        if value.ndim > 1 and value.shape[:2] != self._tokens.shape:
            raise ConfigError(
                f"record({name!r}, ...) got the shape {tuple(value.shape)}. Give a number, a vector, or a "
                "tensor [B, T, ...], so that padding can be left out."
            )
        if value.ndim > 1 and self._real is not None:
            value = (
                value.reshape(*self._real.shape, -1).mean(-1).where(self._real, 0).sum() / self._real.sum()
            )
        self._found.setdefault(name, {}).setdefault(layer, []).append(value.mean())

    def columns(self, depth: int) -> dict[str, Tensor]:
        """[layers] for each name: the mean of what a layer recorded under it, or NaN."""
        absent = [torch.full((), math.nan, device=self._tokens.device)]
        return {
            name: torch.stack([torch.stack(found.get(layer, absent)).mean() for layer in range(depth)])
            for name, found in self._found.items()
        }
