"""Synthetic run folders, written by the real writer, that pin what the analysis says."""

import numpy as np

from normlab.judge import judge
from normlab.runs import Run, RunWriter

FLOOR = 3.4


def curve(end, steps=300, start=5.6):
    """A loss that falls quickly to the floor, then steadily to `end`, with a little noise."""
    at = np.arange(steps)
    noise = np.random.default_rng(0).normal(0, 0.02, steps)
    return FLOOR + (start - FLOOR) * np.exp(-at / 6) + (end - FLOOR) * at / max(steps - 1, 1) + noise


def level(value=0.1, steps=300, depth=6):
    return value * np.exp(np.random.default_rng(1).normal(0, 0.05, (steps, depth)))


def starved(since, decades=7, steps=300, depth=6):
    """Gradients that, from step `since` on, shrink by `decades` from the last layer to the first."""
    norms = level(steps=steps, depth=depth)
    norms[since - 1 :] *= np.logspace(-decades, 0, depth)
    return norms


def write_run(path, loss, *, config=None, metrics=None, layers=None, val_loss="last", every=None, **summary):
    """`layers` maps columns to [steps, depth] arrays; `every` thins out some of them."""
    loss = np.asarray(loss, float)
    steps = np.arange(1, len(loss) + 1)
    metrics = {"loss": loss, **(metrics or {})}
    with RunWriter(path) as writer:
        writer.begin({"depth": 6, "steps": len(loss)} if config is None else config)
        if len(loss):
            writer.append("steps", list(metrics), steps, np.stack(list(metrics.values()), -1))
        for column, values in (layers or {}).items():
            kept = (steps == 1) | (steps % (every or {}).get(column, 1) == 0)
            kept &= (steps == len(loss)) | (not column.startswith("drop_loss"))
            writer.append(column, [column], steps[kept], np.asarray(values)[kept][..., None])
        if val_loss == "last":
            val_loss = loss[-1] if len(loss) else None
        if val_loss is not None:
            writer.append("eval", ["val_loss"], steps[-1:], [[val_loss]])
        ending = {"status": "finished", "steps_done": len(loss), "floor_loss": FLOOR, "val_loss": val_loss}
        writer.update(**ending | summary)
        writer.update(**judge(Run(path)).as_summary())
    return Run(path)


def write_cell(folder, end, *, unasked=None, summary=None, **asked):
    """One run of a sweep with the final loss `end`; NaN diverges at step 3."""
    defaults = {"norm": "layernorm", "placement": "pre", "depth": 6, "lr": 1e-3, "steps": 200, "seed": 0}
    loss = [5.6, 9, np.nan] if np.isnan(end) else curve(end, 200)
    summary = {"overrides": [f"{key}={value}" for key, value in asked.items()], **(summary or {})}
    path = folder / f"run{len(list(folder.iterdir())):03}"
    return write_run(path, loss, config=defaults | (unasked or {}) | asked, val_loss=end, **summary)
