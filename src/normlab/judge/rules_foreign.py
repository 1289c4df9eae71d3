"""Rules for other people's models. Each reads a fact, or holds the run against its own start."""

from collections.abc import Iterator

import numpy as np

from normlab.judge.formatting import count, figure, listed, name_layers
from normlab.judge.record import Record
from normlab.judge.symptoms import Symptom, onset
from normlab.runs.columns import FP16_LIMIT

_MOST_NAMES = 6
_MOSTLY = 0.5
# Under dropout, DistilBERT's top layer reached 0.92 both in a collapse and in a healthy fine-tuning. Only the
# gradient told them apart: the first layer's share fell 200 times in one, and not at all in the other.
# Each is a similarity, and the share of its first distance from 1 that is left.
_ALIKE, _ALIKE_IF_STARVED = (0.97, 0.1), (0.75, 0.5)
_STARVES = 20


def no_targets(record: Record) -> Iterator[Symptom]:
    if len(steps := record.steps[record.empty]):
        evidence = (
            f"At {count(len(steps), 'step')} of {len(record.steps)} the loss is 0/0, or 0 without a gradient, as for "
            "a batch whose labels are all masked. The gradients are finite, so the weights are not harmed."
        )
        yield Symptom("no_targets", int(steps[0]), [], evidence, int(steps[0]))


def fp16_overflow(record: Record) -> Iterator[Symptom]:
    broken = record.run.summary.get("non_finite_module")
    if broken and broken["fp16_overflow"] and broken["step"] <= record.last:
        step, name = broken["step"], broken["module"]
        evidence = f"The output of {name} is the first to pass fp16's largest number, {FP16_LIMIT:,}."
        yield Symptom("fp16_overflow", step, layers_of(record, [name]), evidence, step)


def massive_activation(record: Record) -> Iterator[Symptom]:
    steps, sizes = record.grid("stream_max_abs")
    if found := onset(steps, np.isfinite(sizes) & (sizes > FP16_LIMIT)):
        evidence = (
            f"The stream's largest entry reaches {sizes[found.state].max():,.0f}. fp32 and bf16 can hold that, but "
            f"fp16 overflows at {FP16_LIMIT:,}. {found.course()}"
        )
        yield found.symptom("massive_activation", evidence)


def not_updated(record: Record) -> Iterator[Symptom]:
    if since := record.run.summary.get("not_updated"):
        step = min(since.values())
        evidence = (
            f"{left_out(record)} got gradients, but never changed. optimizer.zero_grad() does not clear those "
            "gradients, so they may pile up in every gradient norm and in clipping."
        )
        yield Symptom("not_updated", step, layers_of(record, list(since)), evidence, step)


def left_out(record: Record) -> str:
    names = list(record.run.summary["not_updated"])
    more = [f"{len(names) - _MOST_NAMES} more"] * (len(names) > _MOST_NAMES)
    return listed(names[:_MOST_NAMES] + more)


def rounded_updates(record: Record) -> Iterator[Symptom]:
    steps, shares = record.grid("unchanged_share")
    rate_steps, rates = record.series("lr")
    if len(steps) and len(rates):
        # Early in a warm-up, or late in a decay, little is lost.
        kept = np.interp(steps, rate_steps, rates) > np.nanmax(rates) / 2
        steps, shares = steps[kept], shares[kept]
    known = shares[np.isfinite(shares)]
    if len(known) and np.median(known) > _MOSTLY and (found := onset(steps, shares > _MOSTLY)):
        precision = record.run.summary.get("weights_precision", "half precision")
        evidence = (
            f"The weights are stored in {precision}, and a step typically leaves {np.median(known):.0%} of a block's "
            "entries exactly as they were, since an update under half their spacing is rounded away."
        )
        yield found.symptom("rounded_updates", evidence)


def collapse(record: Record) -> Iterator[Symptom]:
    """Training has made the tokens alike, and the loss has nothing to show for it."""
    steps, similarity = record.grid("token_similarity")
    gap, curve = record.gap(), record.curve
    if not (record.is_foreign and len(steps) and curve) or (
        gap is not None and gap < -record.limits.margin / 2
    ):
        return
    is_starved = _starves(record)
    # A model that starts from scratch may rest on the floor with alike tokens, and learn later.
    if not is_starved and curve.progresses() and curve.first - curve.end > record.limits.margin:
        return
    level, left = _ALIKE_IF_STARVED if is_starved else _ALIKE
    alike = (similarity > level) & (1 - similarity < left * (1 - similarity[0]))
    if found := onset(steps, np.logical_and.accumulate(alike[::-1])[::-1], record.limits.patience):
        layer = found.first_layers[-1]
        evidence = (
            f"The similarity of the tokens in layer {layer} goes from {similarity[0, layer]:.2f} at step {steps[0]} "
            f"to {similarity[found.row, layer]:.2f} at step {steps[found.row]}, and they stay alike in "
            f"{name_layers(found.layers)}. The loss goes from {figure(curve.first)} to about {figure(curve.end)}."
        )
        yield found.symptom("token_collapse", evidence)


def _starves(record: Record) -> bool:
    """Whether the first layer's share of the gradient has shrunk to a small part of what it was."""
    steps, norms = record.grid("grad_norm")
    if not (late := steps > record.last - record.window).any():
        return False
    shares = norms[:, 0] / norms[:, -1]
    return bool(_STARVES * np.median(shares[late]) < shares[0])


def layers_of(record: Record, names: list[str]) -> list[int]:
    """The blocks that hold one of these modules or parameters, or lie inside one."""
    return [
        layer
        for layer, block in enumerate(record.run.summary.get("blocks", []))
        if any(f"{name}.".startswith(f"{block}.") or block.startswith(f"{name}.") for name in names)
    ]


def faults(record: Record) -> Iterator[Symptom]:
    for rule in (no_targets, not_updated, massive_activation, fp16_overflow, rounded_updates, collapse):
        yield from rule(record) if record.is_foreign else ()
