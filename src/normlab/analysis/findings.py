"""What went wrong in which layers, and when. Each rule reads numbers only, never a method's name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from normlab.analysis.record import Record, Steps
from normlab.analysis.words import figure, name_layers


@dataclass(frozen=True)
class Finding:
    kind: str
    step: int
    """When it first showed."""
    layers: list[int]
    """The layers that showed it at any time; none when it belongs to the whole model."""
    evidence: str


def lasting(steps: Steps, state: NDArray[np.bool_], patience: int) -> NDArray[np.bool_]:
    """Where a state [records, layers] begins to hold for `patience` steps, and for two records at least."""
    spacing = float(np.median(np.diff(steps))) if len(steps) > 1 else 1.0
    records = max(min(patience, 2), int(np.ceil(patience / spacing)))
    held = np.zeros_like(state)
    if len(steps) >= records:
        totals = np.cumsum(np.concatenate([held[:1], state]), axis=0, dtype=np.int32)
        held[: len(steps) - records + 1] = totals[records:] - totals[:-records] == records
    return held


def vanishing(record: Record) -> Finding | None:
    steps, norms = record.grid("grad_norm")
    later = np.fmax.accumulate(norms[:, ::-1], axis=1)[:, ::-1]
    held = lasting(steps, norms * record.limits.vanishing < later, record.limits.patience)
    if not held.any():
        return None
    rows, layers = np.flatnonzero(held.any(1)), np.flatnonzero(held.any(0))
    first, last = norms[rows[-1], [0, -1]]
    evidence = f"The first layer's gradient is {figure(last / first)} times under the last layer's."
    return Finding("vanishing", int(steps[rows[0]]), layers.tolist(), evidence)


def exploding(record: Record) -> Finding | None:
    steps, sizes = record.grid("stream_rms")
    if not len(steps):
        return None
    held = sizes > record.limits.exploding * sizes[0, 0]
    if not held.any():
        return None
    row, layers = np.flatnonzero(held.any(1))[0], np.flatnonzero(held.any(0))
    evidence = f"The stream's RMS reaches {figure(np.nanmax(sizes[row]))} in {name_layers(layers)}."
    return Finding("exploding", int(steps[row]), layers.tolist(), evidence)


def non_finite(record: Record) -> Finding | None:
    broken = record.steps[record.broken()]
    if not len(broken):
        return None
    return Finding("non_finite", int(broken[0]), [], "The loss or the gradient is not finite.")


RULES: list[Callable[[Record], Finding | None]] = [exploding, vanishing, non_finite]


def find_all(record: Record) -> list[Finding]:
    """At most one finding of each kind, in the order in which they showed."""
    with np.errstate(all="ignore"):
        found = [finding for rule in RULES if record.last and (finding := rule(record))]
    return sorted(found, key=lambda finding: finding.step)
