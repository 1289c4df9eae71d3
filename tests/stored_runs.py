"""What the tests of earlier releases' runs share."""

from pathlib import Path

import numpy as np

from normlab import Run
from normlab.cli.main import main

# Every stored run was made with these.
TYPED = [
    *("depth=2", "width=8", "ffn_mult=1", "seq_len=16", "batch_size=4", "steps=8", "warmup=2"),
    *("tokenizer=char", "data.path=text.txt", "checkpoint.every=4", "eval.every=4"),
    *("logger=none", "threads=1", "out=runs"),
]


def train(*settings):
    """The runs that the command adds."""
    before = set(Path("runs").glob("*/summary.json"))
    assert main(["train", *settings]) == 0
    return [Run(path.parent) for path in set(Path("runs").glob("*/summary.json")) - before]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_history(run, expected):
    # Release 0.1 took this maximum over a quarter of the batch, so the true one is at least as large.
    sampled = expected.layers.filter(["stream_max_abs"])
    assert np.all((run.layers[sampled.columns] >= (1 - 2e-3) * sampled) | sampled.isna())
    for ours, theirs in (
        (run.metrics, expected.metrics),
        (run.layers, expected.layers.drop(columns=sampled)),
    ):
        np.testing.assert_allclose(ours[theirs.columns], theirs, rtol=2e-3, atol=1e-5)
