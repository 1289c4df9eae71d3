"""Events that are no failure in themselves, but often come before one: jumps, outliers and large updates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normlab.judge import rules_course
from normlab.judge.formatting import figure, name_layers
from normlab.judge.outcome import decide, starvation
from normlab.judge.record import Floats, Record
from normlab.judge.symptoms import Symptom, earliest, onset

_SIZES = {
    "weight_norm": "weight norm",
    "attn_norm_input_rms": "input of the attention norm",
    "ffn_norm_input_rms": "input of the FFN norm",
    "stream_rms": "stream's RMS",
}
# A tenth of a matrix's size in one step; healthy runs move about a hundredth.
_LARGE_UPDATE = 0.1
_EVERY_STEP = (
    "stream_rms",
    "stream_grad_norm",
    "grad_norm",
    "attn_grad_norm",
    "ffn_grad_norm",
    "norm_grad_norm",
)
_CONTEXT = 5
# In stalled DeepNorm stacks the norms' updates were at least 0.05 of the stream and twice the matrices'. In
# those that learned they were never both, once Adam's first and largest steps were past.
_NORMS_SHARE, _NORMS_OVER_MATRICES, _SETTLED_STEP = 0.03, 2.0, 20
_LEVEL = 10.0
_LEAST_SCATTER = 0.01


def precursors(record: Record) -> list[Symptom]:
    with np.errstate(all="ignore"):
        rules = [_outsized_at_start, _jumps, _large_update, _under_eps, _norm_updates, _loss_blow_up]
        rules += rules_course.RULES if record.is_sampled else ()
        found = [symptom for rule in rules if len(record.steps) for symptom in rule(record)]
    # The activations of one layer jump together, so the earliest jump stands for all.
    first = min((one for one in found if one.kind == "jump"), key=lambda one: one.step, default=None)
    return [one for one in found if one.kind != "jump" or one is first]


def _outsized_at_start(record: Record) -> Iterator[Symptom]:
    steps, norms = record.grid("weight_norm")
    if len(steps) and norms.shape[1] > 2:
        usual = float(np.median(norms[0]))
        if found := onset(steps[:1], norms[:1] > record.limits.jump * usual):
            size = figure(norms[0, found.layers].max())
            evidence = (
                f"The weight norm of {name_layers(found.layers)} starts at {size}; {figure(usual)} is usual."
            )
            yield found.symptom("weight_jump", evidence, abrupt=len(found.layers) == 1)


def _jumps(record: Record) -> Iterator[Symptom]:
    for column, words in _SIZES.items():
        steps, sizes = record.grid(column)
        growth = np.ones_like(sizes)
        growth[1:] = sizes[1:] / sizes[:-1]
        # Between distant records, healthy activations grow severalfold too.
        distant = (np.diff(steps, prepend=0) > record.limits.patience) & (column != "weight_norm")
        found = onset(steps, np.isfinite(growth) & (growth > record.limits.jump ** (1 + distant[:, None])))
        if not found:
            continue
        layers = found.first_layers
        before, after = sizes[found.row - 1 : found.row + 1, layers[0]]
        evidence = f"The {words} jumps from {figure(before)} to {figure(after)} in layer {layers[0]}"
        if column == "weight_norm":
            evidence += f", and also in {name_layers(layers[1:])}." if layers[1:] else " alone."
        else:
            # Activations flow upwards, so the lowest layer is the source.
            evidence += f", and with it in {name_layers(layers[1:])}." if layers[1:] else "."
            layers = layers[:1]
        if column == "weight_norm" and len(layers) == 1 < sizes.shape[1]:
            yield _dated(record, found.symptom("weight_jump", evidence, layers, abrupt=True))
        else:
            yield found.symptom("weight_jump" if column == "weight_norm" else "jump", evidence, layers)


def _dated(record: Record, symptom: Symptom) -> Symptom:
    """Weights are measured only now and then; a shift in the layer's other columns tells the very step."""
    start = max(0, symptom.earliest - 1 - _CONTEXT)
    shifts = []
    for column in _EVERY_STEP:
        steps, values = record.grid(column, after=start)
        kept = steps <= symptom.step + _CONTEXT
        if not kept.any():
            continue
        steps, logs = steps[kept], np.log(values[kept])
        # Held against the next layer or the previous one, which takes out the batch's noise.
        layer = symptom.layers[0]
        for other in (layer - 1, layer + 1):
            if 0 <= other < logs.shape[1] and np.isfinite(level := logs[:, layer] - logs[:, other]).all():
                rows = np.flatnonzero(
                    (steps >= symptom.earliest) & (steps <= symptom.step) & (steps > steps[0])
                )
                shifts += [
                    (_shift(level, int(row)), int(steps[row]), earliest(steps, steps[row])) for row in rows
                ]
    strength, step, since = max(shifts, default=(0.0, 0, 0))
    if strength < record.limits.spike_sigmas or symptom.earliest == symptom.step:
        return symptom
    evidence = (
        f"{symptom.evidence} Measured at step {symptom.step}; the layer's other columns shift at step {step}."
    )
    return replace(symptom, step=step, earliest=max(since, symptom.earliest), evidence=evidence)


def _shift(level: Floats, row: int) -> float:
    """How far the values from `row` on lie from those before, in units of their scatter."""
    before, after = level[max(0, row - _CONTEXT) : row], level[row : row + _CONTEXT]
    scatter = np.sqrt((before.var() + after.var()) / 2)
    return float(abs(after.mean() - before.mean()) / max(scatter, _LEAST_SCATTER))


def _large_update(record: Record) -> Iterator[Symptom]:
    steps, ratios = record.grid("update_ratio")
    if found := onset(steps, np.isfinite(ratios) & (ratios > _LARGE_UPDATE)):
        layers = found.first_layers
        share = ratios[found.row, layers].max()
        evidence = (
            f"One update moves the weights of {name_layers(layers)} by up to {figure(share)} of their size."
        )
        yield found.symptom("large_update", evidence, layers)


def _under_eps(record: Record) -> Iterator[Symptom]:
    steps, ratios = record.grid("grad_rms_over_eps")
    if found := onset(steps, (ratios > 0) & (ratios < 1), record.limits.patience):
        least = ratios[found.row, found.first_layers].min()
        evidence = (
            f"At step {steps[found.row]} a block's gradient RMS is only {figure(least)} times Adam's eps, so Adam "
            f"no longer scales its updates up. {found.course()}"
        )
        yield found.symptom("under_eps", evidence)


def _norm_updates(record: Record) -> Iterator[Symptom]:
    """A norm on the stream passes its update on undiminished, while a branch's is scaled by the branch's size."""
    steps, updates = record.grid("stream_norm_update", after=_SETTLED_STEP - 1)
    columns = ("update_ratio", "attn_branch_ratio", "ffn_branch_ratio", "stream_rms")
    if not len(steps) or decide(record)[0] != "stalled":
        return
    grids = [record.grid(column) for column in columns]
    if not all(np.isin(steps, at).all() for at, _ in grids):
        return
    moved, attention, ffn, size = (values[np.searchsorted(at, steps)] for at, values in grids)
    by_norms, by_matrices = (updates / size).sum(1), (moved * (attention + ffn)).sum(1)
    swamping = (by_norms > _NORMS_SHARE) & (by_norms > _NORMS_OVER_MATRICES * by_matrices)
    if found := onset(steps, swamping[:, None], record.limits.patience):
        ratio = starvation(record)
        level = f" The gradients look healthy: the last layer's is {figure(ratio)} times the first's."
        evidence = (
            f"The updates of the norms on the stream add up over {updates.shape[1]} layers. One step can move the "
            f"stream by {figure(by_norms[found.row])} of its size through them, and by about "
            f"{figure(by_matrices[found.row])} through the matrices, so they swamp what the branches learn."
        )
        yield found.symptom("norm_updates", evidence + level * (1 / _LEVEL < ratio < _LEVEL), [])


def _loss_blow_up(record: Record) -> Iterator[Symptom]:
    high = np.isfinite(record.loss) & record.blown()
    if found := onset(record.steps, high[:, None]):
        start = f"{figure(record.starting_loss() or 0)} at {'its best' if record.is_sampled else 'the start'}"
        evidence = (
            f"The loss is {figure(record.loss[found.row])}, against {start}; "
            f"it peaks at {figure(record.loss[high].max())}."
        )
        yield found.symptom("blow_up", evidence, [])
