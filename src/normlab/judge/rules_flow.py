"""Rules on the size of what flows through the stack: vanishing, exploding, non_finite and spike."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normlab.judge.curves import LASTING, SPIKE_RISE, running_median
from normlab.judge.formatting import count, figure, name_layers
from normlab.judge.record import Floats, Record, Steps
from normlab.judge.rules_foreign import layers_of
from normlab.judge.symptoms import Flags, Symptom, earliest, onset

# With fewer steps before it, a point has no mean to stand out from.
_SHORTEST_PAST = 5
_RETURNS = 3
# Smooth curves have tiny deviations, so a spike must also be large beside the values themselves.
_SPIKE_RISE = {"loss": SPIKE_RISE, "grad_norm": 3.0}
_MOST_SPIKES, _LONGEST_START = 5, 20


def vanishing(record: Record) -> Iterator[Symptom]:
    """A layer far under a later one. Gradients that are small by design are small in all layers alike."""
    steps, norms = _gradients(record)
    factor = record.limits.vanishing
    later = np.hstack([np.fmax.accumulate(norms[:, one][:, ::-1], axis=1)[:, ::-1] for one in record.stacks])
    state = norms * factor < later
    # The top layers have no later one: they are held against the parameters outside the blocks.
    outer_steps, outer = record.series("outer_grad_norm")
    if len(outer) and len(steps) and not record.run.summary.get("not_updated"):
        state |= norms * factor**2 < np.interp(steps, outer_steps, outer)[:, None]
    state |= (norms == 0) & (norms > 0).any(1, keepdims=True)
    # A gradient that keeps coming back from exactly 0 to a usual size is not cut: its layer is dropped at random.
    returns = ((norms[:-1] == 0) & (norms[1:] > 0) & ~state[1:]).sum(0)
    state &= (norms != 0) | (returns < _RETURNS)
    found = onset(steps, state, record.limits.patience)
    if not found:
        return
    step, row = steps[found.row], norms[found.row]
    layer = min(found.first_layers, key=row.__getitem__)
    evidence = f"At step {step} the gradient of layer {layer} is {figure(row[layer])}"
    if len(cut := np.flatnonzero(found.state[found.row] & (row == 0))):
        evidence = f"At step {step} the gradient of {name_layers(cut)} is exactly 0: "
        evidence += _cut_place(record, step, cut[-1])
    elif row[layer] * factor < (largest := later[found.row, layer]):
        evidence += (
            f" and that of layer {layer + int((row[layer:] == largest).argmax())} is {figure(largest)}, "
            f"{figure(largest / row[layer])} times as large (the threshold is {factor:g})"
        )
    else:
        outside = np.interp(step, outer_steps, outer)
        evidence += (
            f", against {figure(outside)} outside the blocks, {figure(outside / row[layer])} times as large "
            f"(the threshold is {factor**2:g})"
        )
    yield found.symptom("vanishing", f"{evidence}. {found.course()}", abrupt=bool(len(cut)))


def _gradients(record: Record) -> tuple[Steps, Floats]:
    """Without the layers that no optimiser holds, whose gradients pile up."""
    steps, norms = record.grid("grad_norm")
    if len(steps) and (layers := layers_of(record, list(record.run.summary.get("not_updated", {})))):
        norms = norms.copy()
        norms[:, layers] = np.nan
    return steps, norms


def _cut_place(record: Record, step: int, layer: int) -> str:
    stream = _row(record, "stream_grad_norm", step)
    if stream is None or np.isnan(stream[layer]):
        return f"it is cut or frozen at layer {layer}"
    if stream[layer] > 0:
        return f"it reaches the output of layer {layer} and is cut or frozen inside that layer"
    return f"it is cut at the output of layer {layer}"


def exploding(record: Record) -> Iterator[Symptom]:
    """Growth far past the start, over time or over depth."""
    factor = record.limits.exploding
    steps, sizes = record.grid("stream_rms")
    for stack in record.stacks if len(steps) else ():
        state, base = np.zeros(sizes.shape, bool), sizes[0, stack.start]
        state[:, stack] = _finite_above(sizes[:, stack], factor * base)
        if not (base > 0 and (found := onset(steps, state))):
            continue
        origin = found.first_layers[0]
        evidence = (
            f"The stream's RMS is {figure(sizes[found.row, origin])} after layer {origin}, against "
            f"{figure(base)} after layer {stack.start} at step {steps[0]} (the threshold is {factor:g} times that). "
            f"It peaks at {figure(_peak(sizes))}."
        )
        yield found.symptom("exploding", evidence)
    steps, norms = _gradients(record)
    start = _peak(norms[:1])
    if start > 0 and (found := onset(steps, _finite_above(norms, factor * start))):
        worst = int(np.nanargmax(np.where(found.state[found.row], norms[found.row], np.nan)))
        evidence = (
            f"The gradient of layer {worst} is {figure(norms[found.row, worst])}, against at most "
            f"{figure(start)} at step {steps[0]} (the threshold is {factor:g} times that). {found.course()}"
        )
        yield found.symptom("exploding", evidence)
    elif not len(steps):
        yield from _exploding_total(record)


def _exploding_total(record: Record) -> Iterator[Symptom]:
    steps, total = record.series("grad_norm")
    first, lasting = 1, 1
    if record.is_sampled:
        usable = np.isfinite(total) & (total > 0)
        steps, total = steps[usable], total[usable]
        first, lasting = min(max(len(total) // 10, LASTING), _LONGEST_START), LASTING
    if not len(total) or not 0 < (start := float(np.median(total[:first]))) < np.inf:
        return
    level = record.limits.exploding * start
    high = _finite_above(total, level) & (running_median(total[::-1], lasting)[::-1] > level)
    # The median of the last records is that of the very last.
    high[len(high) - lasting // 2 :] = False
    if found := onset(steps, high[:, None]):
        evidence = f"The gradient norm is {figure(total[found.row])}, against {figure(start)} at the start."
        yield found.symptom("exploding", evidence, [])


def non_finite(record: Record) -> Iterator[Symptom]:
    """The place where the first NaN or infinity arose, then the layers that it spread to."""
    stuck = record.stuck()
    broken = np.flatnonzero(record.broken() | stuck)
    if not len(broken):
        return
    step, loss = int(record.steps[broken[0]]), record.loss[broken[0]]
    outputs, weights = _not_finite(record, "stream_rms", step), _not_finite(record, "grad_norm", step)
    if outputs:
        origin = outputs[:1]
        evidence = f"The output of layer {origin[0]} is the first activation that is not finite"
        evidence += "; its input is finite." if origin[0] else "; it arose there or in the embeddings."
    elif not np.isfinite(loss):
        origin, evidence = [], f"The loss is {figure(loss)}"
        evidence += (
            ", and no layer's output is on record at this step."
            if outputs is None
            else " although every layer's output is finite: it arose in the head or the loss."
        )
    else:
        streams = _not_finite(record, "stream_grad_norm", step) or []
        origin = [max([*(weights or []), *streams])] if weights or streams else []
        place = f"{'at the output of' if origin[0] in streams else 'in'} layer {origin[0]}" if origin else ""
        evidence = f"The loss is finite, and the first NaN or infinity arose in the backward pass {place}"
        evidence = evidence.rstrip() + "."
    if (module := record.run.summary.get("non_finite_module")) and module["step"] == step:
        evidence += (
            f" The first module whose output is not finite is {module['module']}, in {module['dtype']}."
        )
    if record.is_sampled and not record.broken()[-1]:
        evidence += (
            f" That happens at {count(len(broken), 'logged step')}, and the log ends on finite values."
        )
    if stuck.any():
        evidence += (
            f" The updates of {record.skipped.sum()} of {count(len(stuck), 'step')} were skipped for this, more "
            "than a loss scaler needs to find its scale."
        )
    yield Symptom(
        "non_finite", step, origin, evidence, record.since(step), is_abrupt=step > 1 and not stuck[broken[0]]
    )
    if spread := [layer for layer in weights or [] if [layer] != origin or outputs]:
        evidence = f"As a result, the backward pass spreads it to the gradients of {name_layers(spread)}."
        yield Symptom("non_finite", step, spread, evidence, step)


def spike(record: Record) -> Iterator[Symptom]:
    """A rise of several standard deviations over the steps just before (as in OLMo 2, arXiv:2501.00656)."""
    if record.is_sampled:
        yield from _sampled_spikes(record)
        return
    loss_spikes = record.steps[:0]
    for column, words in (("loss", "loss"), ("grad_norm", "gradient norm")):
        steps, values = record.series(column)
        kept = np.isfinite(values) & ~np.isin(steps, record.steps[record.skipped | record.empty])
        steps, values = steps[kept], values[kept]
        mean, deviation = _past(values, record.limits.spike_window)
        least = np.maximum(record.limits.spike_sigmas * deviation, _SPIKE_RISE[column] * np.abs(mean))
        spikes = np.flatnonzero(values - mean > least)
        if column == "loss":
            loss_spikes = steps[spikes]
        elif record.setting("clip"):
            # Clipping absorbs a gradient spike in many healthy runs, so it counts only if the loss follows.
            following = np.append(loss_spikes, np.inf)[np.searchsorted(loss_spikes, steps[spikes])]
            spikes = spikes[following - steps[spikes] <= record.limits.spike_window]
        if len(spikes):
            at, step = spikes[0], int(steps[spikes[0]])
            layers = _spiking_layers(record, step)
            evidence = f"The {words} jumps from about {figure(mean[at])} to {figure(values[at])}"
            evidence += f", and the gradient rises most in {name_layers(layers)}." if layers else "."
            evidence += f" There are {len(spikes)} such steps in all." * (len(spikes) > 1)
            yield Symptom("spike", step, layers, evidence, earliest(steps, step))


def _sampled_spikes(record: Record) -> Iterator[Symptom]:
    """The first, the last if it lasts, and the highest of the rest.

    A few records of small batches have no usable mean and deviation, so these are found by medians. And a log does
    not say whether clipping absorbed a spike of its gradient norm, as it does in most healthy runs.
    """
    curve, spikes = record.curve, record.spikes
    ranked = sorted(
        spikes, key=lambda one: (one is not spikes[0], one.end is not None, one.before - one.peak)
    )
    for one in sorted(ranked[:_MOST_SPIKES], key=lambda one: one.start):
        assert curve
        step, jump = int(curve.steps[one.start]), float(curve.values[one.start])
        evidence = f"The loss jumps from about {figure(one.before)} to {figure(jump)}"
        evidence += f", peaks at {figure(one.peak)}," if figure(one.peak) != figure(jump) else ""
        evidence += f" and {curve.aftermath(one)}."
        if one is spikes[0] and len(spikes) > 1:
            evidence += f" There are {len(spikes)} spikes in all"
            last = f", and the one at step {curve.steps[spikes[-1].start]} {curve.aftermath(spikes[-1])}."
            evidence += last if spikes[-1].end is None else "."
        yield Symptom("spike", step, [], evidence, record.since(step))


def _past(values: Floats, window: int) -> tuple[Floats, Floats]:
    """Mean and standard deviation of the window before each point, which leaves the point out."""
    mean, deviation = np.full((2, len(values)), np.nan)
    for at in range(_SHORTEST_PAST, min(window, len(values))):
        mean[at], deviation[at] = values[:at].mean(), values[:at].std()
    # In pieces, as the deviation copies its windows. Running sums would lose all digits after one huge value.
    piece = 10_000
    for start in range(window, len(values), piece):
        windows = sliding_window_view(values[start - window : min(start + piece, len(values)) - 1], window)
        mean[start : start + piece], deviation[start : start + piece] = windows.mean(1), windows.std(1)
    return mean, deviation


def _spiking_layers(record: Record, step: int) -> list[int]:
    steps, norms = record.grid("grad_norm")
    at = int(np.searchsorted(steps, step))
    if not 0 < at < len(steps) or steps[at] != step:
        return []
    rise = np.nan_to_num(norms[at] / np.median(norms[max(0, at - _SHORTEST_PAST) : at], axis=0), posinf=0)
    return [int(layer) for layer in np.flatnonzero(rise > max(rise.max() / 2, 2))]


def _row(record: Record, column: str, step: int) -> Floats | None:
    steps, values = record.run.grid(column, after=int(step) - 1)
    return values[0] if len(steps) and steps[0] == step else None


def _not_finite(record: Record, column: str, step: int) -> list[int] | None:
    """The layers whose value is not finite at the step; None when the column says nothing about it."""
    row = _row(record, column, step)
    if row is None:
        return None
    steps, values = record.grid(column)
    # A layer that has been NaN all along in a healthy run was not measured.
    measured = np.isfinite(values[steps < step]).any(0) if (steps < step).any() else np.ones(len(row), bool)
    # Once Probe has written NaN for a layer that was not called, it writes infinity for one that broke.
    size_steps, sizes = record.grid("stream_rms")
    has_gaps = column != "stream_grad_norm" and np.isnan(sizes[size_steps < step]).any()
    broken = np.isinf(row) if has_gaps else ~np.isfinite(row) & measured
    return [int(layer) for layer in np.flatnonzero(broken)] if measured.any() else None


def _finite_above(values: Floats, level: float) -> Flags:
    return np.logical_and(np.isfinite(values), values > level)


def _peak(values: Floats) -> float:
    return float(values[np.isfinite(values)].max(initial=0))
