"""The numbers that a study's checks can ask of a run."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from normlab.comparisons.groups import capped_loss
from normlab.config import Config
from normlab.errors import ConfigError
from normlab.judge.record import Record
from normlab.runs import Run
from normlab.runs.columns import LAYERS, METRICS, ROUTER
from normlab.sweeps import timing

_SMOOTHING_STEPS = 20
_SMALLEST_FLOAT32 = 1e-38
COUNTS = ("learned", "diverged")
BEST_RATE = "best_rate"
SENSITIVITY = "lr_sensitivity"
_WHEN = {
    "peak": "at its largest finite value",
    "final": "at the last record",
    "change": "at the last record minus the first",
}
_RECORDED = re.compile(rf"({'|'.join(_WHEN)})\.(\w+)(?:\.(first|last))?")


@dataclass(frozen=True)
class Measure:
    unit: str
    definition: str
    of: Callable[[Run, Config], float]


def measure_named(name: str) -> Measure:
    return MEASURES.get(name) or _recorded(name)


def _recorded(name: str) -> Measure:
    """For example `final.log_z`, `peak.attn_max_logit` or `final.stream_rms.last`."""
    when, column, layer = match.groups() if (match := _RECORDED.fullmatch(name)) else ("", "", "")
    per_layer = bool(layer) or column not in METRICS
    if (about := (LAYERS | ROUTER if per_layer else METRICS).get(column)) is None:
        raise ConfigError(
            f"there is no measure {name}. Use one of {', '.join(MEASURES)}. For a recorded column, write "
            "peak.COLUMN, final.COLUMN or change.COLUMN. Add .first or .last to pick one layer."
        )

    def of(run: Run, config: Config) -> float:
        _, values = run.grid(column) if per_layer else run.series(column)
        if not len(values):
            return math.nan
        if per_layer:
            values = values[:, 0 if layer == "first" else -1] if layer else values.max(1)
        scaled = _decades if about.log_scale else float
        if when == "peak":
            return scaled(max(values[np.isfinite(values)], default=math.nan))
        return scaled(values[-1]) - (scaled(values[0]) if when == "change" else 0)

    where = f" in the {layer} layer" if layer else " in the layer where it is largest" * per_layer
    quantity = f"{'log10 of ' * about.log_scale}`{column}`{where}"
    definition = f"{quantity}, {_WHEN[when]}. {about.definition.rstrip('.')}"
    return Measure("decades" * about.log_scale, definition, of)


def _loss(run: Run, config: Config) -> float:
    capped = capped_loss(run)
    return math.nan if capped is None else capped


def _steps_to_learn(run: Run, config: Config) -> float:
    record = Record(run)
    steps, weights = record.steps, np.ones(_SMOOTHING_STEPS) / _SMOOTHING_STEPS
    gap = np.convolve(record.gaps(), weights)[: len(steps)]
    reached = steps[(gap <= -config.judge.margin) & (steps >= _SMOOTHING_STEPS)]
    return float(reached[0] if len(reached) else config.steps)


def _decades(value: float) -> float:
    """A zero stands for whatever float32 has flushed away."""
    return math.log10(max(value, _SMALLEST_FLOAT32)) if math.isfinite(value) else math.nan


def _peak_logit(run: Run, config: Config) -> float:
    _, logits = run.grid("attn_max_logit")
    return _decades(logits.max()) if len(logits) else math.nan


def _logit_over_limit(run: Run, config: Config) -> float:
    _, logits = run.grid("qk_clip_logit")
    clipping = logits[logits.max(1, initial=0) > config.qk_clip]
    return float(np.median(clipping.max(1))) / config.qk_clip if len(clipping) else math.nan


def _starvation(run: Run, config: Config) -> float:
    _, norms = run.grid("grad_norm", after=max(0, run.last_step - _SMOOTHING_STEPS))
    first, last = np.median(norms[:, [0, -1]], axis=0) if len(norms) else (0, 0)
    return _decades(last) - _decades(first) if first or last else math.nan


def _last_profile(run: Run, column: str) -> NDArray[np.float64]:
    _, values = run.grid(column)
    return values[-1] if len(values) else np.full(2, np.nan)


def _lens_falls(run: Run, config: Config) -> float:
    losses = _last_profile(run, "lens_loss")
    return float(np.mean(np.diff(losses) < 0)) if np.isfinite(losses).all() else math.nan


def _drop_by_half(run: Run) -> list[float]:
    return [float(np.nanmedian(half)) for half in np.array_split(_last_profile(run, "drop_loss_delta"), 2)]


def _cpu_per_step(run: Run, config: Config) -> float:
    seconds = run.summary.get("cpu_s")
    return _decades(seconds / run.last_step) if seconds else math.nan


def _fold_error(run: Run, config: Config) -> float:
    import torch

    from normlab.model.encoder import Encoder
    from normlab.model.folding import fold_norms
    from normlab.trainer import checkpoints

    if config.steps not in run.checkpoints:
        return math.nan
    model = Encoder(config, run.summary["vocab_size"]).eval()
    checkpoints.restore_weights(model, checkpoints.load(run.checkpoints[config.steps]))
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(
        run.summary["vocab_size"], (config.batch_size, config.seq_len), generator=generator
    )
    with torch.no_grad():
        logits = model(tokens)
        return _decades(float((fold_norms(model)(tokens) - logits).abs().max() / logits.abs().max()))


MEASURES = {
    "loss": Measure(
        "nats",
        "the final validation loss. A run that diverged, or ended above its first loss, counts as that first loss",
        _loss,
    ),
    "learned": Measure(
        "seeds",
        "the number of seeds whose final validation loss is at least `judge.margin` under the floor",
        lambda run, _: run.summary["outcome"] == "learned",
    ),
    "diverged": Measure(
        "seeds",
        "the number of seeds whose loss blows up or stops being finite",
        lambda run, _: run.summary["outcome"] == "diverged",
    ),
    "steps_to_learn": Measure(
        "steps",
        f"the first step at which the training loss, averaged over {_SMOOTHING_STEPS} steps, is `judge.margin` "
        "under the floor. A run that never gets there counts as its full length",
        _steps_to_learn,
    ),
    "starvation": Measure(
        "decades",
        f"log10 of the last layer's gradient over the first's, in the last {_SMOOTHING_STEPS} steps",
        _starvation,
    ),
    "peak_gradient": Measure(
        "decades",
        "log10 of the largest finite global gradient norm before clipping; a lower bound if the run then overflowed",
        _recorded("peak.grad_norm").of,
    ),
    "peak_logit": Measure("decades", "log10 of the largest absolute attention logit on record", _peak_logit),
    "logit_over_limit": Measure(
        "times the limit",
        "the largest logit of any head over `qk_clip`: the median over the steps at which a head was clipped",
        _logit_over_limit,
    ),
    BEST_RATE: Measure(
        "doublings",
        "log2 of the rate that tuning chose. It has no interval, so its value alone decides",
        lambda _, config: math.log2(config.lr),
    ),
    "lens_falls": Measure(
        "of the layers", "share of the layers after the first that lower the logit lens's loss", _lens_falls
    ),
    "deep_drop": Measure(
        "nats", "median cost of dropping one layer of the deeper half", lambda run, _: _drop_by_half(run)[1]
    ),
    "deep_minus_shallow_drop": Measure(
        "nats",
        "`deep_drop` minus the same for the shallower half",
        lambda run, _: float(np.diff(_drop_by_half(run))[0]),
    ),
    "step_ms": Measure("ms", timing.DEFINITION, lambda _, config: timing.step_ms([config])[0]),
    "cpu_per_step": Measure(
        "decades", "log10 of the CPU seconds that a training step took on average", _cpu_per_step
    ),
    SENSITIVITY: Measure(
        "nats",
        "the mean of `loss` over the rates in the grid, minus the lowest, for each seed (Wortsman et al. 2023)",
        _loss,
    ),
    "fold_error": Measure(
        "decades", "log10 of the largest relative change of a logit by folding", _fold_error
    ),
}
