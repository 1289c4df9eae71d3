"""Each attention's entropy, largest logit and sink, over every row and query."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from normlab.probe.attention_calls import SOFTMAXES, AttentionObserver, Inputs, attention_logits, visible_in
from normlab.probe.layers import AttentionLayers
from normlab.probe.statistics.attention import attn_entropy, attn_max_logit


class LogitObserver(AttentionObserver):
    """Gives `report` a function from a row to its logits [heads, queries, keys], and the shape of them all."""

    def __init__(self, report: Callable[[Callable[[int], Tensor], tuple[int, ...]], None]) -> None:
        super().__init__(self._on_fused, lambda keys: None)
        self._on_logits = report

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in SOFTMAXES and args and args[0].ndim == 4:
            logits, dim = args[0], args[1] if len(args) > 1 else (kwargs or {}).get("dim")
            if dim in (-1, 3):
                self._on_logits(
                    lambda row: logits[row].where(visible_in(logits[row]), -math.inf), logits.shape
                )
        return super().__torch_function__(func, types, args, kwargs)

    def _on_fused(self, rebuild: Callable[[], Inputs | None]) -> None:
        if (inputs := rebuild()) is not None:
            shape = (*inputs.q.shape[:3], inputs.k.shape[2])
            self._on_logits(lambda row: attention_logits(inputs, slice(row, row + 1), slice(None))[0], shape)


@dataclass
class AttentionTotals:
    """A sink is the key with the most weight in each row, so that it is found where rows differ in length."""

    entropy: float = 0.0
    uniform_entropy: float = 0.0
    largest: Tensor = field(default_factory=lambda: torch.zeros(()))
    queries: int = 0
    on_sink: float = 0.0
    uniform_on_sink: float = 0.0
    sinks: Counter[tuple[int, int | None]] = field(default_factory=Counter)
    """How many queries' rows have their sink at this position and token."""

    def add(self, logits: Tensor, real: Tensor | None, keys: Tensor | None) -> None:
        """One row: `real` marks its queries, and `keys` holds the ids of its tokens."""
        logits = logits if real is None else logits[:, real]
        visible = logits != -math.inf
        counts = visible.sum(-1, keepdim=True)
        if not (queries := int((counts > 0).sum())):
            return
        layers: Any = AttentionLayers([], logits[None, None], None)
        if uniform := counts.clamp_min(1).log().sum().item():
            self.entropy += attn_entropy(layers).item() * uniform
            self.uniform_entropy += uniform
        self.largest = self.largest.maximum(attn_max_logit(layers)[0].cpu())
        weight, position = logits.softmax(-1).where(counts > 0, 0).sum((0, 1)).max(0)
        self.queries += queries
        self.on_sink += weight.item()
        self.uniform_on_sink += (visible / counts.clamp_min(1))[..., position].sum().item()
        token = int(keys[position]) if keys is not None and position < len(keys) else None
        self.sinks[int(position), token] += queries

    def columns(self, kind: str) -> dict[str, Any]:
        if not self.queries:
            return {}
        found = {
            "entropy": self.entropy / self.uniform_entropy if self.uniform_entropy else None,
            "max_logit": self.largest.item(),
        }
        if math.isfinite(self.on_sink):
            position, token = self.sinks.most_common(1)[0][0]
            found |= {
                "sink_weight": self.on_sink / self.queries,
                "sink_uniform": self.uniform_on_sink / self.queries,
                "sink_position": position,
                "sink_token_id": token,
            }
        return {f"{kind}_{name}": value for name, value in found.items()}
