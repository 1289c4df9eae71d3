"""The hidden units of an FFN that never fire."""

from typing import Any

import torch
from torch import Tensor, nn

from normlab.model.layout import BlockLayout

# GELU and SiLU never quite reach zero.
_SILENT = 1e-6
_FEWEST_TOKENS, _ENOUGH_TOKENS = 8, 64


def ffn_layers(block: BlockLayout) -> tuple[list[nn.Module], nn.Module] | None:
    """The layers before and after the activation, where the block has one plain FFN."""
    owners = {p: one for one in block.module.modules() for p in one.parameters(recurse=False) if p.ndim == 2}
    before, after = (
        [owners[m.parameter] for m in block.matrices if m.role == role and m.parameter in owners]
        for role in ("ffn_in", "ffn_out")
    )
    return (before, after[0]) if before and len(after) == 1 else None


class UnitTotals:
    """A healthy sparse unit is silent on most short texts. A dead one is also far from firing."""

    def __init__(self) -> None:
        self._tokens = 0
        self._extremes: dict[nn.Module | None, tuple[Tensor, Tensor]] = {}

    def add(self, source: nn.Module | None, x: Tensor) -> None:
        """[tokens, units]: what a layer before the activation gave, or with None what the last layer takes."""
        if len(x):
            low, high = x.aminmax(dim=0)
            lowest, highest = self._extremes.get(source, (low, high))
            self._extremes[source] = lowest.minimum(low), highest.maximum(high)
            self._tokens += len(x) * (source is None)

    def columns(self) -> dict[str, Any]:
        if self._tokens < _FEWEST_TOKENS:
            return {}
        size = torch.stack(self._extremes[None]).abs().amax(0)
        if not size.isfinite().all():
            return {}
        silent, shut = size <= _SILENT * size.max().clamp_max(1), torch.zeros_like(size, dtype=torch.bool)
        # Few tokens understate a unit's range.
        margin = max(1, _ENOUGH_TOKENS / self._tokens)
        for source, (low, high) in self._extremes.items():
            if source is not None and len(high) % len(size) == 0:
                shut |= (high + margin * (high - low) <= 0).view(-1, len(size)).any(0)
        return {
            "units": len(size),
            "units_silent": int(silent.sum()),
            "units_dead": int((silent & shut).sum()),
        }
