"""A run's findings as the page shows them: each with the layers that it had at its own step."""

from dataclasses import dataclass

from normlab.judge import Explanation, name_layers
from normlab.runs import Run

# The per-layer statistics in which each kind can be seen.
STATISTICS = {
    "vanishing": ("grad_norm", "stream_grad_norm"),
    "exploding": ("grad_norm", "stream_rms"),
    "non_finite": ("grad_norm", "stream_rms"),
    "spike": ("grad_norm",),
    "token_collapse": ("token_similarity",),
    "attention_collapse": ("attn_entropy",),
    "logit_growth": ("attn_max_logit",),
    "idle_layers": ("angular_distance",),
    "router_collapse": ("experts_idle", "expert_load_max"),
    "massive_activation": ("stream_max_abs",),
    "not_updated": ("update_ratio",),
    "rounded_updates": ("unchanged_share",),
}


@dataclass(frozen=True)
class ShownFinding:
    kind: str
    step: int
    first_layers: list[int]
    """Those at `step`. Empty if it belongs to the whole model, or if the record does not tell."""
    layers: list[int]
    """All that it ever reaches."""
    evidence: str

    @property
    def text(self) -> str:
        start = ", ".join(filter(None, [self.kind, f"step {self.step}", name_layers(self.first_layers)]))
        if self.first_layers == self.layers:
            return start
        return f"{start} ({'later' if self.first_layers else 'then or later'} {name_layers(self.layers)})"


def findings_of(run: Run, explanation: Explanation | None) -> list[ShownFinding]:
    """The summary keeps only the layers that a finding ever reaches, so the first come from the explanation."""
    events = explanation.events[::-1] if explanation else []
    first = {(event.kind, event.step): event.first_layers or event.layers for event in events}
    found = []
    for one in run.summary["findings"]:
        kind, step, layers = str(one["kind"]), int(one["step"]), list(map(int, one["layers"]))
        at_first = first.get((kind, step), layers if len(layers) == 1 else [])
        known = at_first if set(at_first) <= set(layers) else []
        found.append(ShownFinding(kind, step, known, layers, str(one["evidence"])))
    return found
