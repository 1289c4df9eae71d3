"""Run folders with made-up histories, for the tests of mirrors and reports."""

import zlib

import numpy as np

from normlab.runs import RunWriter
from normlab.runs.columns import LAYER_DROP, LAYERS

FLOOR = 3.2
METRIC_COLUMNS = ["loss", "floor", "lr", "grad_norm"]
_OWN = [name for name in LAYERS if name not in ("cross_attn_grad_norm", "unchanged_share")]
OFTEN = _OWN[:6]
SELDOM = [name for name in _OWN[6:] if name not in ("lens_loss", *LAYER_DROP)]


def history(steps, depth, outcome="learned", seed=0, gain=1.0):
    """Metrics [steps, 4] and per-layer values [steps, depth, 6]. A diverged run ends in NaN."""
    random = np.random.default_rng(seed)
    time = np.arange(1, steps + 1)[:, None] / steps
    floor = FLOOR + random.normal(0, 0.05, (steps, 1))
    loss = floor + 2.4 * np.exp(-20 * time) - (outcome == "learned") * gain * time**0.7
    loss += random.normal(0, 0.02, (steps, 1))
    decades = np.linspace(-1, 0, depth) * (np.minimum(time * 40, 8) if outcome == "stalled" else -0.5)
    layers = 10 ** (decades[..., None] - 1 + random.normal(0, 0.05, (steps, depth, len(OFTEN))))
    total = np.sqrt((layers[..., 0] ** 2).sum(1, keepdims=True))
    metrics = np.hstack([loss, floor, np.full((steps, 1), 1e-3), total])
    if outcome == "diverged":
        metrics[-1, [0, 3]] = layers[-1] = np.nan
    return metrics, layers


def append(writer, metrics, layers, start=0, stop=None):
    steps = np.arange(1, len(metrics) + 1)[start:stop]
    writer.append("metrics", METRIC_COLUMNS, steps, metrics[start:stop])
    writer.append("layers", OFTEN, steps, layers[start:stop])


def settings(**changes):
    base = {"norm": "layernorm", "norm.eps": 1e-5, "placement": "pre", "depth": 4, "lr": 1e-3, "seed": 0}
    return {**base, "steps": 40, "logger": "none", **changes}


def make_run(path, outcome="learned", edit=None, summary=None, seldom_every=0, gain=1.0, **changes):
    """`edit(metrics, layers)` may change the history in place; a diverged run stops at 60% of its steps."""
    config = settings(**changes)
    steps, depth = config["steps"] * (3 if outcome == "diverged" else 5) // 5, config["depth"]
    # Noise of its own for each configuration, or a page would store equal runs once.
    seed = zlib.crc32(repr(config).encode())
    metrics, layers = history(steps, depth, outcome, seed, gain)
    if edit:
        edit(metrics, layers)
    val_loss = FLOOR + metrics[-1, 0] - metrics[-1, 1]
    findings = {
        "stalled": [
            {"kind": "vanishing", "step": steps // 5, "layers": [0, 1], "evidence": "1e8 times less"}
        ],
        "diverged": [{"kind": "non_finite", "step": steps, "layers": [0], "evidence": "the loss is NaN"}],
    }
    with RunWriter(path) as writer:
        writer.begin(config)
        append(writer, metrics, layers)
        if outcome != "diverged":
            writer.append("evaluations", ["val_loss"], [steps], [[val_loss]])
        if seldom_every:
            at = np.arange(0, steps, seldom_every)
            noise = np.random.default_rng(1).lognormal(0, 0.1, (len(at), depth, len(SELDOM)))
            writer.append("details", SELDOM, at + 1, layers[at, :, :1] * noise)
            writer.append("lens", ["lens_loss"], [steps], np.linspace(5, val_loss, depth)[None, :, None])
        writer.update(
            status="finished",
            outcome=outcome,
            reason=f"The run {outcome}.",
            findings=findings.get(outcome, []),
            steps_done=steps,
            val_loss=val_loss,
            floor_loss=FLOOR,
            tokens_per_s=1000.0,
            data_hash="same",
            source="train",
            overrides=[f"{key}={value}" for key, value in changes.items()],
        )
        writer.update(**(summary or {}))
    return path
