"""Logs as other tools write them."""

import json

import numpy as np
import pandas as pd

import normlab


def falling(records, start=8.0, end=3.0, noise=0.01, seed=0):
    """A loss that falls quickly at first; `noise` is a share of the loss."""
    trend = end + (start - end) * np.exp(-8 * np.arange(records) / records)
    return trend * np.exp(np.random.default_rng(seed).normal(0, noise, records))


def write_table(path, loss, every=1, first=None, **columns):
    steps = (every if first is None else first) + every * np.arange(len(loss))
    table = pd.DataFrame({"step": steps, "loss": loss, **columns})
    table.to_csv(path, index=False, na_rep="nan", sep="\t" if path.suffix == ".tsv" else ",")
    return path


def write_state(folder, loss, every=5, evaluations=(), planned=None, **columns):
    """A trainer_state.json. `evaluations` are spread evenly over the run."""
    history = [
        {"step": every * (row + 1), "epoch": row / 10, **{key: float(x[row]) for key, x in columns.items()}}
        | {"loss": float(value)}
        for row, value in enumerate(loss)
    ]
    last = every * len(loss)
    history += [
        {"step": last * (row + 1) // len(evaluations), "eval_loss": float(value), "eval_runtime": 1.5}
        for row, value in enumerate(evaluations)
    ]
    history.sort(key=lambda row: row["step"])
    history.append({"step": last, "train_loss": 99.0, "train_runtime": 12.0})
    folder.mkdir(parents=True, exist_ok=True)
    state = {"global_step": last, "max_steps": planned or last, "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state))
    return folder / "trainer_state.json"


def table(folder, text, name="log.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def pairs(run, column="loss"):
    return dict(zip(*(part.tolist() for part in run.series(column)), strict=True))


def verdict(run):
    return run.summary["outcome"], {found["kind"]: found["step"] for found in run.summary["findings"]}


def one(path, **columns):
    (run,) = normlab.load_runs(path, **columns)
    return run
